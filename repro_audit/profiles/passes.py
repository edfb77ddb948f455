"""The graph rewrites that `fusion` and `passes.NAME` reach. Compilers ignore names they do not know, so we list them.

Within each list, those that are known to change arithmetic come first: `explain` searches in this order.
"""

from repro_audit.profiles.settings import Settings, named

# Inductor's options for each rewrite, as (on, off).
INDUCTOR: dict[str, dict[str, tuple[object, object]]] = {
    "elide_precision_casts": {"emulate_precision_casts": (False, True)},
    "kernel_fusion": {"max_fusion_size": (64, 1)},
    "pattern_matcher": {"pattern_matcher": (True, False)},
    "epilogue_fusion": {"epilogue_fusion": (True, False)},
    "prologue_fusion": {"prologue_fusion": (True, False)},
    "split_reductions": {"split_reductions": (True, False)},
}

GRAPPLER = (
    "remapping",
    "arithmetic_optimization",
    "constant_folding",
    "layout_optimizer",
    "shape_optimization",
    "dependency_optimization",
    "loop_optimization",
    "function_optimization",
    "implementation_selector",
)

XLA = ("fusion", "algsimp", "constant_folding", "cse", "transpose-folding", "reshape-mover")

# ONNX Runtime runs its rewrite rules inside this transformer, so a rule is on only while it is.
ONNX_RULE_RUNNER = "Level1_RuleBasedTransformer"
ONNX_RULES = tuple(
    """
    ConvBNFusion ConvAddFusion ConvMulFusion DivMulFusion GemmSumFusion GemmTransposeFusion
    MatMul_BatchNormalization_Fusion NotWhereFusion Pad_Fusion LabelEncoderFusion CastElimination CastChainElimination
    EliminateDropout EliminateIdentity EliminateSlice ExpandElimination NoopElimination PreShapeNodeElimination
    UnsqueezeElimination
    """.split()  # noqa: SIM905
)
_ONNX_ARITHMETIC = tuple(
    """
    NchwcTransformer LayerNormFusionL1 LayerNormFusionL2 SimplifiedLayerNormFusion SkipLayerNormFusion
    BiasSkipLayerNormFusion EmbedLayerNormFusion GeluFusionL1 GeluFusionL2 BiasGeluFusion FastGeluFusion
    QuickGeluFusion MatMulScaleFusion MatMulAddFusion AttentionFusion ConvActivationFusion ConvAddActivationFusion
    """.split()  # noqa: SIM905
)
_ONNX_OTHER = tuple(
    """
    GemmActivationFusion MatMulActivationFusion MatmulTransposeFusion SwiGluFusion BiasSoftmaxFusion BiasDropoutFusion
    GroupQueryAttentionFusion GroupQueryAttentionPreNormFusion MatMulNBitsFusion MatMulIntegerToFloatFusion
    DynamicQuantizeMatMulFusion ConstantFolding ConstantSharing CommonSubexpressionElimination ReshapeFusion
    FreeDimensionOverrideTransformer SliceConcatToSpaceToDepthFusion GatherSliceToSplitFusion GatherToSliceFusion
    TransposeOptimizer TransposeOptimizer_CPUExecutionProvider NhwcTransformer DoubleQDQPairsRemover
    QDQPropagationTransformer WeightBiasQuantization WhereDummyDq QDQS8ToU8Transformer QDQSelectorActionTransformer
    QDQFinalCleanupTransformer FuseFp16InitializerToFp32NodeTransformer Level2_RuleBasedTransformer
    """.split()  # noqa: SIM905
)

PASSES: dict[str, tuple[str, ...]] = {
    "numpy": (),
    "torch": tuple(INDUCTOR),
    "tensorflow": tuple(dict.fromkeys(GRAPPLER + XLA)),
    "onnx": (ONNX_RULES[0], *_ONNX_ARITHMETIC, *ONNX_RULES[1:], *_ONNX_OTHER, ONNX_RULE_RUNNER),
}


def pass_states(settings: Settings, known: tuple[str, ...]) -> dict[str, bool]:
    """On or off for each known pass that the settings decide. A pass given by name wins over `fusion`."""
    by_name = named(settings, "passes")
    return {name: bool(state) for name in known if (state := by_name.get(name, settings.get("fusion"))) is not None}

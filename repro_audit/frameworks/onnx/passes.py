"""ONNX Runtime's graph rewrites. It ignores names that it does not know, so they are listed here."""

# A rewrite rule runs inside a transformer, so it is on only while that is.
RULES = {
    "Level1_RuleBasedTransformer": """
        ConvBNFusion ConvAddFusion ConvMulFusion DivMulFusion GemmSumFusion GemmTransposeFusion FuseReluClip
        MatMul_BatchNormalization_Fusion NotWhereFusion Pad_Fusion LabelEncoderFusion CastElimination
        CastChainElimination EliminateDropout EliminateIdentity EliminateSlice ExpandElimination NoopElimination
        PreShapeNodeElimination UnsqueezeElimination
    """.split(),  # noqa: SIM905
    "Level2_RuleBasedTransformer": ["ClipQuantRewrite", "ReluQuantRewrite"],
}
# These are off, even at the highest level, until the session has this entry.
ENABLING_ENTRIES = {
    "CastChainElimination": "optimization.enable_cast_chain_elimination",
    "GeluApproximation": "optimization.enable_gelu_approximation",
    "Avx2WeightS8ToU8Transformer": "session.x64quantprecision",
}
_CHANGE_ARITHMETIC = """
    ConvBNFusion NchwcTransformer LayerNormFusionL1 LayerNormFusionL2 SimplifiedLayerNormFusion SkipLayerNormFusion
    BiasSkipLayerNormFusion EmbedLayerNormFusion GeluFusionL1 GeluFusionL2 BiasGeluFusion FastGeluFusion
    QuickGeluFusion MatMulScaleFusion MatMulAddFusion AttentionFusion ConvActivationFusion ConvAddActivationFusion
""".split()  # noqa: SIM905
_OTHER_TRANSFORMERS = """
    GemmActivationFusion MatMulActivationFusion MatmulTransposeFusion SwiGluFusion BiasSoftmaxFusion BiasDropoutFusion
    GroupQueryAttentionFusion GroupQueryAttentionPreNormFusion MatMulNBitsFusion MatMulIntegerToFloatFusion
    DynamicQuantizeMatMulFusion ConstantFolding ConstantSharing CommonSubexpressionElimination ReshapeFusion
    FreeDimensionOverrideTransformer SliceConcatToSpaceToDepthFusion GatherSliceToSplitFusion GatherToSliceFusion
    TransposeOptimizer TransposeOptimizer_CPUExecutionProvider NhwcTransformer DoubleQDQPairsRemover
    QDQPropagationTransformer WeightBiasQuantization WhereDummyDq QDQS8ToU8Transformer QDQSelectorActionTransformer
    QDQFinalCleanupTransformer FuseFp16InitializerToFp32NodeTransformer
""".split()  # noqa: SIM905

_EVERY_RULE = [rule for rules in RULES.values() for rule in rules]
PASSES = tuple(dict.fromkeys((*_CHANGE_ARITHMETIC, *_EVERY_RULE, *_OTHER_TRANSFORMERS, *ENABLING_ENTRIES, *RULES)))

"""What is known of ONNX Runtime without importing it."""

from repro_audit.frameworks.onnx.options import session_source
from repro_audit.frameworks.onnx.passes import PASSES
from repro_audit.interface.setting import UNSUPPORTED, Meaning, Switch
from repro_audit.interface.spec import FrameworkSpec

_PRECISION = Meaning(
    "`use_tf32` on CUDA only",
    limits={"tf32": "holds with the CUDA provider only", "bf16": "ONNX Runtime has no such mode"},
)

SPEC = FrameworkSpec(
    name="onnx",
    title="ONNX Runtime",
    module="onnxruntime",
    package="onnxruntime onnx",
    aliases=("onnxruntime", "ort"),
    model_suffixes=(".onnx",),
    switch_modules={"ort": "onnxruntime"},
    passes=PASSES,
    meanings={
        "seed": Meaning("`set_seed`", lambda choice: [Switch("ort", f"ort.set_seed({choice.value})")]),
        "arithmetic": Meaning("the op suite only"),
        "deterministic": Meaning("`use_deterministic_compute`"),
        "autotune": Meaning("`cudnn_conv_algo_search`, on CUDA only"),
        "single_stream": Meaning("`execution_mode`"),
        "threads": Meaning("`intra_op_num_threads`"),
        "matmul_precision": _PRECISION,
        "conv_precision": _PRECISION,
        "autocast": UNSUPPORTED,
        "approx_sqrt": UNSUPPORTED,
        "exact_sqrt": UNSUPPORTED,
        "avoid_estimates": UNSUPPORTED._replace(
            limits={True: "it always picks kernels by the CPU, so Softmax, for one, varies with it"}
        ),
        "fast_math": Meaning("GELU approximation"),
        "flush_denormals": Meaning("`session.set_denormal_as_zero`"),
        "overflow": UNSUPPORTED,
        "fusion": Meaning("`graph_optimization_level`"),
        "passes.NAME": Meaning("`disabled_optimizers`, and the session entry of a pass that is off by default"),
        "buffer_reuse": Meaning("memory pattern and reuse"),
    },
    recorded_variables=(
        *("ORT_INTRA_OP_NUM_THREADS", "ORT_INTER_OP_NUM_THREADS", "ORT_LOAD_CONFIG_FROM_MODEL"),
        *("ORT_DISABLE_FLASH_ATTENTION", "ORT_GQA_DISABLE_FLASH_ATTENTION"),
    ),
    quiet_variables={"ORT_DISABLE_TELEMETRY": "1"},
    shadow_watchers={"onnx.helper": "repro_audit.frameworks.onnx.shadow.source_locations:watch_nodes"},
    export_lines=session_source,
    sol_member="Framework_ONNX",
)

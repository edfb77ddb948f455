"""oneDNN, the library of CPU kernels that several frameworks call."""

from repro_audit.interface.setting import Meaning, Setting, isa_setting

SETTINGS = (
    isa_setting("onednn", "oneDNN", "ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", avx2="AVX2", baseline="SSE41"),
    Setting("onednn", bool, "oneDNN kernels", usual=True, sweep=(False, True)),
)
ISA = Meaning("`ONEDNN_MAX_CPU_ISA`")
# These lower the precision of float32 products, whatever a framework's own switches say.
PRECISION_VARIABLES = ("ONEDNN_DEFAULT_FPMATH_MODE", "DNNL_DEFAULT_FPMATH_MODE")
RECORDED_VARIABLES = ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", *PRECISION_VARIABLES)

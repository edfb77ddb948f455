"""This CPU's own reciprocal square root estimate, as a table that any framework can look up, even in compiled code."""

import ctypes
import functools
import platform

import numpy as np
from numpy.typing import NDArray

from repro_audit.errors import AuditError, require

ONE = 0x3F800000
# The estimate for 4x is half that for x, so the float32 values in [1, 4) cover every normal number.
PERIOD = 1 << 24

_KERNEL = """
declare <4 x float> @llvm.x86.sse.rsqrt.ps(<4 x float>)

define void @estimate(<4 x float>* %values, i64 %vectors) {
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %at = getelementptr <4 x float>, <4 x float>* %values, i64 %i
  %x = load <4 x float>, <4 x float>* %at, align 4
  %y = call <4 x float> @llvm.x86.sse.rsqrt.ps(<4 x float> %x)
  store <4 x float> %y, <4 x float>* %at, align 4
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %vectors
  br i1 %more, label %loop, label %done
done:
  ret void
}
"""


@functools.cache
def estimate_table() -> NDArray[np.int32]:
    """The bits that RSQRTPS gives across [1, 4), with one entry for each run of inputs that it cannot tell apart."""
    if platform.machine() != "x86_64":
        raise AuditError("approx_sqrt is unsupported here: it uses the RSQRTPS instruction of x86-64.")
    llvm = require("llvmlite.binding", "approx_sqrt")
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_KERNEL), machine)
    engine.finalize_object()
    estimate = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(engine.get_function_address("estimate"))

    table = np.arange(ONE, ONE + PERIOD, dtype=np.int32)
    estimate(table.ctypes.data, PERIOD // 4)
    while np.array_equal(table[::2], table[1::2]):
        table = table[::2].copy()
    return table

"""This CPU's own reciprocal square root estimate, as a table that any framework can look up, even in compiled code."""

import ctypes
import functools
import mmap
import platform

import numpy as np
from numpy.typing import NDArray

from repro_audit.errors import UnsupportedError

ONE = 0x3F800000
# The estimate for 4x is half that for x, so the float32 values in [1, 4) cover every normal number.
PERIOD = 1 << 24

# The machine code of `void estimate(float *values, int64 vectors)`, for the System V calling convention.
_KERNEL = bytes.fromhex(
    "0f1007"  # loop: movups xmm0, [rdi]
    "0f52c0"  # rsqrtps xmm0, xmm0
    "0f1107"  # movups [rdi], xmm0
    "4883c710"  # add rdi, 16
    "48ffce"  # dec rsi
    "75ee"  # jnz loop
    "c3"  # ret
)


@functools.cache
def estimate_table() -> NDArray[np.int32]:
    """The bits that RSQRTPS gives across [1, 4), with one entry for each run of inputs that it cannot tell apart."""
    if platform.machine() != "x86_64":
        raise UnsupportedError("approx_sqrt is unsupported here: it uses the RSQRTPS instruction of x86-64.")
    code = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    code.write(_KERNEL)
    address = ctypes.addressof(ctypes.c_char.from_buffer(code))
    estimate = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(address)

    table = np.arange(ONE, ONE + PERIOD, dtype=np.int32)
    estimate(table.ctypes.data, PERIOD // 4)
    while np.array_equal(table[::2], table[1::2]):
        table = table[::2].copy()
    return table

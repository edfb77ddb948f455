"""Whether a compiled program has any way to learn the time. One that has none prints no timing."""

import mmap
import re
import shutil
from contextlib import suppress

_MAX_BYTES = 1 << 26
# The start of an ELF file for x86-64. Other CPUs have other instructions that read a counter.
_X86_ELF = re.compile(rb"\x7fELF.{14}\x3e\0", re.DOTALL)
# These read no clock unless they are asked to, through a function that `_MAY_TELL_TIME` names.
_RUNTIMES = {b"libc", b"libm", b"libmvec", b"libstdc++", b"libgcc_s", b"libgfortran", b"libquadmath", b"libpthread"}
_LIBRARY = re.compile(rb"[\w+-]{1,80}(?=\.so[.\0])")
# The names of functions that read a clock or run other code, the kernel's files, and RDTSC, RDTSCP and SYSCALL.
_MAY_TELL_TIME = re.compile(
    rb"(?:(?<!run)time|clock|rusage|sysinfo|sec(?:o)?nd|system|popen|exec|spawn|dlopen|syscall|connect)\w{0,80}\0"
    rb"|/proc/|\x0f\x31|\x0f\x01\xf9|\x0f\x05"
)


def reads_no_clock(program: str) -> bool:
    """False in any doubt, as for a script, a static executable, or a program with other libraries."""
    with (
        suppress(OSError, ValueError),
        open(shutil.which(program) or program, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        if len(content) <= _MAX_BYTES and _X86_ELF.match(content) and not _MAY_TELL_TIME.search(content):
            libraries = set(_LIBRARY.findall(content)) - {b"ld-linux-x86-64"}
            return b"libc" in libraries and libraries <= _RUNTIMES
    return False

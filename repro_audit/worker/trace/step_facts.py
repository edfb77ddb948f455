"""What a framework's hook works out about a step before it hands the step to the recorder."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from repro_audit.floats.convert import all_finite, count_nonfinite
from repro_audit.protocol.chunked_digest import CHUNK_BYTES, digest_of_summary, summary_of
from repro_audit.protocol.digests import short_hex
from repro_audit.storage.tensor import SMALL_BYTES, Tensor
from repro_audit.worker.trace.compiled_graph import Graph

MAX_ARGS_TEXT = 200
# The sizes of the formats in which the top byte of an Inf or a NaN is 0x7F or 0xFF.
_WIDE_EXPONENT = {"float32": 4, "float64": 8, "bfloat16": 2}

Results = Callable[[], Sequence[Tensor]]
# Whether some values hold a NaN, and an Inf.
Specials = tuple[bool, bool]
NO_SPECIALS = False, False


class Seen(NamedTuple):
    """One input of a step."""

    digest: str
    # The step that made it, where the hook knows better than the digest can tell.
    producer: int | None = None


class Reruns(NamedTuple):
    """Other ways to compute a step, for a replay."""

    in_float64: Results | None = None
    uncompiled: Results | None = None
    # Runs a compiled step op by op, so that it can be searched for the ops that differ.
    graph: Callable[[], Graph] | None = None


def attempt(rerun: Results | None) -> Sequence[Tensor]:
    """Many ops have no float64 kernel, and frameworks say so with any kind of exception."""
    try:
        return rerun() if rerun else ()
    except Exception:
        return ()


class DigestKind:
    """The kind of digests that this process makes. A worker makes one trace, and its recorder sets this."""

    name: Literal["whole", "chunked"] = "chunked"
    # Whether it has come across a value that the kinds treat differently.
    mattered = False

    @classmethod
    def is_chunked(cls) -> bool:
        """Ask only about such a value."""
        cls.mattered = True
        return cls.name == "chunked"


def short_digest(tensor: Tensor) -> str:
    is_chunked = tensor.nbytes >= CHUNK_BYTES and DigestKind.is_chunked()
    return digest_of_summary(b"".join(map(summary_of, tensor.pieces()))) if is_chunked else short_hex(tensor.raw())


def args_text(text: str) -> str:
    return text if len(text) <= MAX_ARGS_TEXT else f"{text[:60]}... {short_hex(text.encode())}"


def specials(tensors: Iterable[Tensor]) -> Specials:
    """Whether any of them holds a NaN, and an Inf."""
    nan = inf = 0
    for tensor in tensors:
        if not tensor.dtype.inexact or (
            tensor.nbytes <= SMALL_BYTES and is_plainly_finite(bytes(tensor.raw()), tensor.dtype.name)
        ):
            continue
        for values in tensor.chunks_in_any_order():
            if not all_finite(values, tensor.dtype):
                nans, infs = count_nonfinite(values, tensor.dtype)
                nan, inf = nan + nans, inf + infs
    return nan > 0, inf > 0


def is_plainly_finite(values: bytes, dtype: str) -> bool:
    """False if it cannot tell. For a few values, searching their bytes is several times faster than NumPy."""
    if (size := _WIDE_EXPONENT.get(dtype)) is None:
        return False
    top_bytes = values[size - 1 :: size]
    return 0x7F not in top_bytes and 0xFF not in top_bytes

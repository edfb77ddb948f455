"""What the user says about files that do not describe themselves."""

import math
import re
from typing import Literal, NamedTuple

from repro_audit.errors import AuditError
from repro_audit.floats.formats import DType

# The most that NumPy 1 allows.
MAX_DIMENSIONS = 32


class ReadOptions(NamedTuple):
    dtype: DType | None = None
    # One length may be -1: whatever the size of the file leaves.
    shape: tuple[int, ...] | None = None
    byte_order: Literal["little", "big"] = "little"
    # Whether to leave a note when the files state their own dtype and shape, so that these options had no effect.
    note_if_unused: bool = True
    # Whether a CSV file with a header is one matrix, as a workload's input is, and not a tensor for each column.
    join_columns: bool = False

    def shape_for(self, size: int, where: str) -> tuple[int, ...] | None:
        """`shape` for a tensor of `size` values, which it has to fit."""
        if self.shape is None:
            return None
        known = math.prod(length for length in self.shape if length != -1)
        shape = tuple(size // max(known, 1) if length == -1 else length for length in self.shape)
        if math.prod(shape) != size:
            needed = f"{'a multiple of ' * (-1 in self.shape)}{known:,}"
            raise AuditError(
                f"{where} holds {size:,} values, but --shape {','.join(map(str, self.shape))} needs {needed}.\n"
                "Check --shape and --dtype, and that the file is not truncated."
            )
        return shape


def parse_shape(text: str) -> tuple[int, ...]:
    """Reads 2,3,4 or 2x3x4, in brackets or not. Empty brackets are a scalar."""
    lengths = re.findall(r"[^\sxX,]+", text.strip().strip("()[]"))
    valid = all(re.fullmatch(r"-1|[0-9]{1,18}", length) for length in lengths)
    if not text.strip() or not valid or lengths.count("-1") > 1 or len(lengths) > MAX_DIMENSIONS:
        raise AuditError(f"--shape {text!r} is not a shape. Write it as 2,3,4 or 2x3x4; one length may be -1.")
    return tuple(map(int, lengths))

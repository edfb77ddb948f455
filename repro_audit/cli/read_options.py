"""The flags that describe files which have no header."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import click


def read_options(command: Callable[..., int]) -> Callable[..., int]:
    """Adds --dtype, --shape and --byte-order, and passes them to the command as `read`."""

    @click.option("--dtype", metavar="NAME", help="Format of headerless and text files, such as float16 or bfloat16.")
    @click.option("--shape", metavar="DIMS", help="Their shape, as 2,3,4 or 2x3x4. One length may be -1.")
    @click.option(
        "--byte-order",
        type=click.Choice(["little", "big"], case_sensitive=False),
        default="little",
        help="Byte order of headerless files.  [default: little]",
    )
    @functools.wraps(command)
    def with_read(
        *args: Any, dtype: str | None, shape: str | None, byte_order: Literal["little", "big"], **params: Any
    ) -> int:
        # The readers import NumPy, which --help does not wait for.
        from repro_audit.floats.formats import dtype_named
        from repro_audit.storage.reading.options import ReadOptions, parse_shape

        read = ReadOptions(
            None if dtype is None else dtype_named(dtype), None if shape is None else parse_shape(shape), byte_order
        )
        return command(*args, read=read, **params)

    return with_read

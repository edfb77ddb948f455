"""Reads the files of `--input` and `--collect`. The parent does it, because a worker has no file readers."""

from repro_audit.floats.formats import DTYPES, DType
from repro_audit.protocol.manifest import Target
from repro_audit.storage.readers import ReadOptions, format_name, open_bundle
from repro_audit.storage.reading import formats
from repro_audit.storage.tensor import Bundle


def open_file(spec: str, target: Target, headerless: DType | None = None, join_columns: bool = False) -> Bundle:
    """A file that states no dtype has that of `--dtype`, or else `headerless`."""
    options = ReadOptions(DTYPES.get(target.dtype, headerless), target.shape, target.byte_order)
    if not is_headerless(spec, options):
        options = ReadOptions(DTYPES.get(target.dtype))
    return open_bundle(spec, options._replace(note_if_unused=False, join_columns=join_columns))


def is_headerless(spec: str, options: ReadOptions) -> bool:
    return format_name(spec, options) in (formats.RAW.kind, formats.TEXT.kind)

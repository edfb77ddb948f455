"""Opens any tensor file, folder or capture as a Bundle. Reading never runs code from a file."""

from repro_audit.storage.readers.opening import open_all, open_bundle
from repro_audit.storage.readers.options import ReadOptions

__all__ = ["ReadOptions", "open_all", "open_bundle"]

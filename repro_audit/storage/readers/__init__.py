"""Opens any tensor file, folder or capture as a Bundle. Reading never runs code from a file.

Each module of this package reads one format, and has a row in `storage/reading/formats.py`.
"""

from repro_audit.storage.reading.open_inputs import format_name, open_all, open_bundle
from repro_audit.storage.reading.options import ReadOptions

__all__ = ["ReadOptions", "format_name", "open_all", "open_bundle"]

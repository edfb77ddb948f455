"""The reads of outside state that were found to matter."""

from copy import replace

from msgspec import Struct

from repro_audit.protocol.outside import FileRead, Kind, Listing, Read


class Source(Struct):
    kind: Kind
    # The user's line. Empty where it could not be found, or for a source file.
    source: str
    what: str
    advice: str
    inner_source: str = ""
    called_at: str = ""
    # How many runs that had the advice's effect gave the same bits. 0: the advice is not verified.
    verified_by: int = 0
    # False for a file that differs on another machine. A capture holds no content, so there is nothing to replay.
    replayed: bool = True
    # As in `Read`.
    setting: str = ""
    in_worker: bool = False


def of_read(read: Read) -> Source:
    source = Source(read.kind, read.source, read.what, read.advice, read.inner_source, read.called_at)
    return replace(source, setting=read.setting, in_worker=read.in_worker)


def of_listing(listing: Listing) -> Source:
    what = f"the order in which {listing.call}() lists {listing.folder}"
    if listing.inner_source:
        advice = "Sort the list of files that this call returns, or give it a sorted list."
    elif listing.call.endswith("walk"):
        advice = "In the loop, sort the list of folders in place, and go through sorted(files)."
    else:
        advice = (
            f"Sort it: sorted({listing.call}(...){', key=lambda entry: entry.name' * (listing.call == 'os.scandir')})."
        )
    return Source("directory-order", listing.source, what, advice, listing.inner_source)


def of_changing_file(file: FileRead) -> Source:
    advice = "Start each run from the same content. If an earlier run writes this file, remove it or do not read it."
    return Source("file", file.source, f"{file.path}, whose content changes between runs", advice)


def of_differing_file(file: FileRead) -> Source:
    advice = f"Give both sides the same {file.path}, and compare again."
    return Source("file", file.source, f"{file.path} differs", advice, replayed=False)

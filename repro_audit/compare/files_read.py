"""The files and the listings that differ between two runs. Only those that both runs read can be compared."""

from repro_audit.protocol.manifest import Manifest
from repro_audit.protocol.outside import FileRead, Listing

# These two methods are chosen by the size of the file, so a file cannot get both.
_ALWAYS_COMPARABLE = ("whole", "short")


def differing_files(a: Manifest, b: Manifest) -> list[FileRead]:
    """As A read them, with data before source files."""
    theirs = {file.path: file.digest for file in b.files}
    files = [file for file in a.files if _differ(file.digest, theirs.get(file.path, file.digest))]
    return sorted(files, key=lambda file: file.path.endswith(".py"))


def differing_listings(a: Manifest, b: Manifest) -> list[Listing]:
    """A's listings whose names B got too, but in another order."""
    by_names = {listing.names: listing.order for listing in b.listings}
    by_id = {listing.id: listing.order for listing in b.listings}
    return [each for each in a.listings if by_id.get(each.id, by_names.get(each.names, each.order)) != each.order]


def _differ(a: str, b: str) -> bool:
    methods = {digest.partition(":")[0] for digest in (a, b)}
    return a != b and (len(methods) == 1 or methods.issubset(_ALWAYS_COMPARABLE))

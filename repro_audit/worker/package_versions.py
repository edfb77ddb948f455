"""The versions of the installed distributions that a workload imported.

`importlib.metadata.packages_distributions` would parse every distribution's file list, which takes up to a second in a
large environment. Here a version comes from the name of its `.dist-info` folder, and a file list is searched only for a
module whose name is not its distribution's, such as `sklearn`.
"""

import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from types import ModuleType

_METADATA_FOLDER = re.compile(r"([^-]+)-([^-]+)(?:-py[\d.]+)?\.(?:dist|egg)-info")
# For a folder and a module in it: the key and the version of its distribution, if it has one.
_found: dict[tuple[str, str], tuple[str, str] | None] = {}


def imported_versions(known: Collection[str]) -> dict[str, str]:
    """`version.DISTRIBUTION` keys for an environment. A module whose `version.MODULE` is in `known` is left out."""
    by_folder: dict[str, dict[str, str]] = {}
    for name, folder, file in _imported_packages():
        if f"version.{name}" not in known:
            by_folder.setdefault(folder, {})[name] = file
    versions: dict[str, str] = {}
    for folder, modules in by_folder.items():
        with suppress(OSError):
            if new := {name: file for name, file in modules.items() if (folder, name) not in _found}:
                _found.update(((folder, name), version) for name, version in _versions_in(folder, new))
            versions.update(filter(None, (_found[folder, name] for name in modules)))
    return {key: version for key, version in versions.items() if key not in known}


def _imported_packages() -> Iterator[tuple[str, str, str]]:
    """The name, the import path's folder, and the file within it, of each outermost module that has a file.

    A namespace package such as `google` has none, so `google.protobuf` stands for its distribution.
    """
    # Not through attributes, since reading one would load a lazy module.
    files = {
        name: object.__getattribute__(module, "__dict__").get("__file__")
        for name, module in list(sys.modules.items())
        if issubclass(type(module), ModuleType)
    }
    for name, file in files.items():
        parts = name.split(".")
        if len(parts) > 1 and files.get(parts[0]):
            continue
        if not isinstance(file, str) or parts[0] in sys.stdlib_module_names or name.startswith(("_", "repro_audit")):
            continue
        if not any(files.get(".".join(parts[:length])) for length in range(1, len(parts))):
            depth = len(parts) + os.path.basename(file).startswith("__init__.")
            folder, *inner = file.rsplit(os.sep, depth)
            yield name, folder, "/".join(inner)


def _versions_in(folder: str, modules: dict[str, str]) -> Iterator[tuple[str, tuple[str, str] | None]]:
    found = [match for entry in sorted(os.listdir(folder)) if (match := _METADATA_FOLDER.fullmatch(entry))]
    names = {match: re.sub(r"[-_.]+", "-", match[1]).lower() for match in found}
    by_name = {name: match for match, name in names.items()}
    owners = {module: by_name.get(re.sub(r"[_.]+", "-", module).lower()) for module in modules}
    for match in sorted(found, key=lambda match: match in owners.values()):
        if not (unowned := [module for module, owner in owners.items() if owner is None]):
            break
        listing = _listing(os.path.join(folder, match[0]))
        for module in unowned:
            if any(os.fsencode(line) in listing for line in (f"\n{modules[module]},", f"\n{module}\n")):
                owners[module] = match
    return ((module, (f"version.{names[owner]}", owner[2]) if owner else None) for module, owner in owners.items())


def _listing(metadata: str) -> bytes:
    """A wheel's list of files, or the list of top-level modules that a system package has in its place."""
    for name in ("RECORD", "top_level.txt"):
        with suppress(OSError), open(os.path.join(metadata, name), "rb") as file:
            return b"\n" + file.read()
    return b""

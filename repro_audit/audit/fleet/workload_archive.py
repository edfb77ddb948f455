"""Packs the files that a target needs, for workers that share no file system with this machine."""

import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from copy import replace
from pathlib import Path
from typing import NamedTuple

from repro_audit.errors import AuditError
from repro_audit.protocol.manifest import Target


class WorkloadArchive(NamedTuple):
    """Each file is stored under its whole path, so that relative paths, `..` included, lead where they do here."""

    path: Path
    # The current folder's place in the archive.
    start: str
    # With every shipped path made relative.
    target: Target
    files: int


def pack(target: Target, extra: Sequence[Path], archive: Path) -> WorkloadArchive:
    for path in extra:
        if not path.exists():
            raise AuditError(f"--ship {path}: there is no such file or folder.")
    is_file = bool(target.path and not target.function) or target.path.endswith(".py")
    paths = [*extra, *map(_file_of, target.inputs.values()), *_python_files(target)]
    paths += [Path(target.path)] if is_file else []
    # An argument that is an absolute path is taken to mean the worker's own file.
    words = [*target.args, *(word.partition("=")[2] for word in target.args)]
    paths += [Path(word) for word in words if not os.path.isabs(word) and os.path.isfile(word)]
    files = {Path(os.path.abspath(file)) for path in paths for file in _files_in(path)}
    with zipfile.ZipFile(archive, "w", strict_timestamps=False) as zipped:
        for file in sorted(files):
            zipped.write(file, file.relative_to(file.anchor))
    inputs = {_relative(name) if name == spec else name: _relative(spec) for name, spec in target.inputs.items()}
    moved = replace(target, path=_relative(target.path) if is_file else target.path, inputs=inputs)
    return WorkloadArchive(archive, os.getcwd().lstrip(os.sep), moved, len(files))


def _relative(spec: str) -> str:
    return os.path.relpath(spec) if os.path.isabs(spec) else spec


def _file_of(spec: str) -> Path:
    """The file of FILE or FILE:NAME."""
    for end in (len(spec), *reversed([colon.start() for colon in re.finditer(":", spec)])):
        if os.path.exists(spec[:end]):
            return Path(spec[:end])
    raise AuditError(f"--input {spec}: no such file or folder.")


def _files_in(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, folders, names in os.walk(path):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        yield from (Path(folder, name) for name in names if Path(folder, name).is_file())


def _python_files(target: Target) -> Iterator[Path]:
    """The modules and packages that the target can import without their being installed."""
    if not (target.function or target.is_script):
        return
    roots = {Path.cwd()} if target.function else set()
    if target.path.endswith(".py"):
        root = Path(target.path).absolute().parent
        while (root / "__init__.py").is_file():
            root = root.parent
        roots.add(root)
    for root in roots:
        yield from (path for path in root.glob("*.py") if path.is_file())
        packages = [marker.parent for marker in root.glob("[!.]*/__init__.py")]
        packages += [root / target.path.partition(".")[0]] * (not target.path.endswith(".py"))
        yield from (path for package in packages for path in package.rglob("*.py") if path.is_file())

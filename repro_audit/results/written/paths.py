"""Tells results from caches and temporary files by their paths, and gives each a name that is the same in every run."""

import os
import re
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path

from repro_audit.results.printed.volatile import Volatile
from repro_audit.results.selection import Reason

_CACHE_FOLDER = re.compile(r"\..+|(?:.*[-_.])?(?:py)?caches?(?:[-_.].*|dir)?|(?:site|dist)-packages|wandb|mlruns", re.I)
_CACHE_FILE = re.compile(r".*\.(?:pyc|nb[ic]|cache)")
_TEMPORARY_FILE = re.compile(r".*(?:\.(?:lock|pid|tmp|swp)|-(?:shm|journal))|\.nfs.*")
_CACHE_VARIABLE = re.compile(r"(?:\w*_)?CACHE(?:_?(?:DIR|HOME|PATH|ROOT))?|HF_HOME|MPLCONFIGDIR|PYTHONPYCACHEPREFIX")
# The folder that a trainer numbers anew for each run.
_NUMBERED_FOLDER = re.compile(r"(version|run|exp|experiment)[-_]?\d*")
_SYSTEM = ("/dev/", "/run/", "/var/cache/", "/var/run/")


class Paths:
    def __init__(
        self, working_folder: Path, written: Iterable[str], temporary: Collection[str], volatile: Volatile
    ) -> None:
        self._folder, self._temporary, self._volatile = working_folder, temporary, volatile
        named = (Path(value) for name, value in os.environ.items() if _CACHE_VARIABLE.fullmatch(name))
        self._caches = {path for path in named if path.is_absolute() and not self._folder.is_relative_to(path)}
        numbered: dict[Path, set[str]] = {}
        for folder in {parent for path in written for parent in Path(path).parents}:
            if _NUMBERED_FOLDER.fullmatch(folder.name) and not self._folder.is_relative_to(folder):
                numbered.setdefault(folder.parent, set()).add(folder.name)
        # A run that writes run_1 and run_2 means something by the numbers.
        self._numbered = {parent / names.pop() for parent, names in numbered.items() if len(names) == 1}

    def reason(self, text: str) -> Reason | None:
        """Why the file at this path is not a result."""
        path = Path(text)
        # The project itself may be in a hidden or a temporary folder.
        own = [each for each in (path, *path.parents) if not self._folder.is_relative_to(each)]
        if _TEMPORARY_FILE.fullmatch(path.name) or any(str(each) in self._temporary for each in own):
            return Reason.TEMPORARY
        if not path.is_relative_to(self._folder) and text.startswith(_SYSTEM):
            return Reason.TEMPORARY
        if _CACHE_FILE.fullmatch(path.name) or any(self._is_cache(folder) for folder in own[1:]):
            return Reason.CACHE
        return None

    def name(self, text: str) -> str:
        path = Path(text)
        for folder in self._numbered.intersection(path.parents):
            number = _NUMBERED_FOLDER.sub(r"\1<number>", folder.name)
            path = folder.with_name(number) / path.relative_to(folder)
            break
        shared = (Path(tempfile.gettempdir()), Path.home(), Path("/"))
        if path.is_relative_to(self._folder if self._folder.parent in shared else self._folder.parent):
            name = str(path.relative_to(self._folder, walk_up=True))
        else:
            name = f"~/{path.relative_to(Path.home())}" if path.is_relative_to(Path.home()) else str(path)
        name = re.sub(r"(\.tfevents)\..*", r"\1", os.fsencode(name).decode(errors="backslashreplace"))
        return self._volatile.masked(name, surely=True)

    def _is_cache(self, folder: Path) -> bool:
        # Compilers keep their caches in the temporary folder, under the user's name.
        is_per_user = folder.parent == Path(tempfile.gettempdir()) and folder.name.endswith(f"_{_user()}")
        return is_per_user or folder in self._caches or bool(_CACHE_FOLDER.fullmatch(folder.name))


def _user() -> str:
    import getpass

    try:
        return getpass.getuser()
    except OSError:
        return f"uid_{os.getuid()}"

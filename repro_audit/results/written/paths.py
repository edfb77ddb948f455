"""Tells results from caches and temporary files by their paths, and gives each a name that is the same in every run."""

import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

from repro_audit.results.printed.volatile import Volatile
from repro_audit.results.selection import Reason

_CACHE_FOLDER = re.compile(r"\..+|(?:.*[-_.])?(?:py)?caches?(?:[-_.].*|dir)?|(?:site|dist)-packages|wandb|mlruns", re.I)
_CACHE_FILE = re.compile(r".*\.(?:pyc|nb[ic]|cache)")
_TEMPORARY_FILE = re.compile(r".*(?:\.(?:lock|pid|tmp|swp)|-(?:shm|journal))|\.nfs.*")
_CACHE_VARIABLE = re.compile(r"(?:\w*_)?CACHE(?:_?(?:DIR|HOME|PATH|ROOT))?|HF_HOME|MPLCONFIGDIR|PYTHONPYCACHEPREFIX")
# The folder that a trainer numbers anew for each run.
_NUMBERED_FOLDER = re.compile(r"(version|run|exp|experiment)[-_]?\d*")
_WORD = re.compile(r"[A-Za-z0-9]{3,}")
_SYSTEM = ("/dev/", "/run/lock/", "/run/user/", "/var/cache/", "/var/run/")


class Paths:
    def __init__(self, working_folder: Path, written: Iterable[str], volatile: Volatile, reads_pid: bool) -> None:
        self._folder, self._temporary, self._volatile = working_folder, volatile.facts.temporary, volatile
        self._pid = re.compile(rf"(?<!\d){volatile.facts.pid}(?!\d)") if reads_pid else None
        named = (Path(value) for name, value in os.environ.items() if _CACHE_VARIABLE.fullmatch(name))
        self._caches = {path for path in named if path.is_absolute() and not self._folder.is_relative_to(path)}
        self._above = {self._folder, *self._folder.parents}
        folders = {Path(folder) for folder in {os.path.dirname(path) for path in written}}
        numbered: dict[Path, set[str]] = {}
        for folder in {each for leaf in folders for each in (leaf, *leaf.parents)} - self._above:
            if _NUMBERED_FOLDER.fullmatch(folder.name):
                numbered.setdefault(folder.parent, set()).add(folder.name)
        # A run that writes run_1 and run_2 means something by the numbers.
        self._numbered = {parent / names.pop() for parent, names in numbered.items() if len(names) == 1}
        self._folders = {str(folder): (self._folder_name(folder), self._folder_reason(folder)) for folder in folders}

    def reason(self, path: str) -> Reason | None:
        """Why the file at this path is not a result."""
        folder, name = os.path.split(path)
        if _TEMPORARY_FILE.fullmatch(name) or path in self._temporary:
            return Reason.TEMPORARY
        return Reason.CACHE if _CACHE_FILE.fullmatch(name) else self._folders[folder][1]

    def name(self, path: str) -> str:
        folder, file = os.path.split(path)
        name = os.path.join(self._folders[folder][0], re.sub(r"(\.tfevents)\..*", r"\1", file)).removeprefix("./")
        name = self._volatile.masked_path(os.fsencode(name).decode(errors="backslashreplace"))
        return self._pid.sub("<process>", name) if self._pid else name

    def _folder_reason(self, folder: Path) -> Reason | None:
        # The project itself may be in a hidden or a temporary folder.
        own = {folder, *folder.parents} - self._above
        is_system = f"{folder}/".startswith(_SYSTEM) and not folder.is_relative_to(self._folder)
        if is_system or any(str(each) in self._temporary for each in own):
            return Reason.TEMPORARY
        return Reason.CACHE if any(map(self._is_cache, own)) else None

    def _folder_name(self, folder: Path) -> str:
        for each in (folder, *folder.parents):
            if each in self._numbered:
                folder = each.with_name(_NUMBERED_FOLDER.sub(r"\1<number>", each.name)) / folder.relative_to(each)
        shared = (Path(tempfile.gettempdir()), Path.home(), Path("/"))
        if folder.is_relative_to(self._folder if self._folder.parent in shared else self._folder.parent):
            return str(folder.relative_to(self._folder, walk_up=True))
        return str("~" / folder.relative_to(Path.home()) if folder.is_relative_to(Path.home()) else folder)

    def _is_cache(self, folder: Path) -> bool:
        # Compilers keep their caches in the temporary folder, under the user's name.
        is_per_user = folder.parent == Path(tempfile.gettempdir()) and folder.name.endswith(f"_{_user()}")
        return is_per_user or folder in self._caches or bool(_CACHE_FOLDER.fullmatch(folder.name))


def random_parts(written: Iterable[str], working_folder: str, fixed_text: str) -> list[str]:
    """For a script that names a folder at random: the words in its folders' names that it was not given."""
    folders = {os.path.dirname(path).removeprefix(working_folder) for path in written}
    words = {word for folder in folders for word in _WORD.findall(folder)}
    return sorted(words - set(_WORD.findall(f"{fixed_text} {working_folder}")))


def _user() -> str:
    import getpass

    try:
        return getpass.getuser()
    except OSError:
        return f"uid_{os.getuid()}"

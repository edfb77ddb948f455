"""Keeps a run of another revision inside its temporary copy of the project."""

import functools
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from repro_audit.errors import AuditError
from repro_audit.protocol.job import Checkout
from repro_audit.worker import user_code


def enter_checkout(checkout: Checkout) -> None:
    """Import the project's modules from the copy, even where an editable install points at the user's own tree."""
    user_code.show_as(checkout.copy, checkout.project)
    sys.path[:] = [_in_copy(checkout, entry) for entry in sys.path]
    _pass_to_children([entry for entry in sys.path if entry.startswith(checkout.copy)])
    sys.meta_path.insert(0, _CopyFinder(checkout))
    if checkout.linked:
        sys.addaudithook(_CopyOnWrite(checkout))
    if checkout.changed_sources:
        sys.addaudithook(functools.partial(_check_native_code, checkout))


def _check_native_code(checkout: Checkout, event: str, args: tuple[Any, ...]) -> None:
    """The `import` event names a file only when that is a compiled extension."""
    loaded = args[1] if event == "import" else args[0] if event == "ctypes.dlopen" else None
    if isinstance(loaded, (str, bytes, os.PathLike)) and "site-packages" not in os.fsdecode(loaded).split(os.sep):
        checkout.refuse_if_not_rebuilt(os.fsdecode(loaded))


def _in_copy(checkout: Checkout, path: str) -> str:
    """An environment that is kept inside the project, such as .venv, stays where it is."""
    prefixes = (os.path.realpath(prefix) + os.sep for prefix in (sys.prefix, sys.base_prefix))
    installed = tuple(prefix for prefix in prefixes if not (checkout.project + os.sep).startswith(prefix))
    real = os.path.realpath(path)
    if "site-packages" in real.split(os.sep) or real.startswith(installed) or user_code.is_plumbing(real):
        return path
    return checkout.moved(path)


def _pass_to_children(folders: list[str]) -> None:
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, (*folders, *inherited))))


class _CopyFinder:
    """Asks the other finders where a module is. If that is in the user's tree, it finds the copy's module instead."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        later = [finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path) for finder in later)), None)
        if spec is None or name.partition(".")[0] == "repro_audit":
            return spec
        location = next(iter(spec.submodule_search_locations or ()), spec.origin if spec.has_location else None)
        # Paths that start in the copy are right already, even where they follow a link to a shared file.
        if not location or os.path.abspath(location).startswith(self._checkout.copy + os.sep):
            return spec
        if _in_copy(self._checkout, location) == location:
            self._refuse_installed(name, location)
            return spec
        copied = PathFinder.find_spec(name, [folder := os.path.dirname(self._checkout.moved(location))])
        if copied is None:
            raise ModuleNotFoundError(f"No module named {name!r} in this revision", name=name)
        if "." not in name:
            _pass_to_children([folder])
        return copied

    def _refuse_installed(self, name: str, location: str) -> None:
        """Every revision would run the same installed code, and so would seem to give the same results."""
        own = (os.path.join(self._checkout.copy, folder, name, "__init__.py") for folder in ("", "src"))
        if "site-packages" in location.split(os.sep) and any(map(os.path.isfile, own)):
            raise AuditError(
                f"{name} is imported from an installed copy, {location}, which git= cannot change.\n"
                "Install the project as editable: pip install -e ."
            )


class _CopyOnWrite:
    """Large untracked files and folders are links to the user's own. A write replaces the link with a copy first."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout

    def __call__(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(args[0], int) and args[2] & (os.O_WRONLY | os.O_RDWR):
            self._detach(args[0], with_contents=not args[2] & os.O_TRUNC)
        elif event in ("os.mkdir", "os.remove", "os.rmdir", "os.rename"):
            for path in args[: 2 if event == "os.rename" else 1]:
                self._detach(os.path.dirname(os.path.abspath(path)), with_contents=True)

    def _detach(self, given: Any, with_contents: bool) -> None:
        """Each linked folder on the way to this path becomes a folder of links."""
        path = self._checkout.copy
        steps = os.path.relpath(os.fsdecode(given), path).split(os.sep)
        for number, step in enumerate(steps if steps[0] != os.pardir else (), 1):
            path = os.path.join(path, step)
            original = os.readlink(path) if os.path.islink(path) else ""
            if original.startswith(self._checkout.copy + os.sep):
                # This is one of the user's own links, and what it leads to may be one of ours.
                self._detach(os.path.join(original, *steps[number:]), with_contents)
                return
            if not original.startswith(self._checkout.project + os.sep):
                continue
            os.unlink(path)
            if os.path.isdir(original):
                os.mkdir(path)
                for name in os.listdir(original):
                    os.symlink(os.path.join(original, name), os.path.join(path, name))
            elif with_contents:
                import shutil

                shutil.copy2(original, path)

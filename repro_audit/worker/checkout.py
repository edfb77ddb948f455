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
from repro_audit.worker.copy_on_write import detach_before_writing


def enter_checkout(checkout: Checkout) -> None:
    """Import the project's modules from the copy, even where an editable install points at the user's own tree."""
    user_code.show_as(checkout.copy, checkout.project)
    sys.path[:] = [_in_copy(checkout, entry) for entry in sys.path]
    _pass_to_children([entry for entry in sys.path if entry.startswith(checkout.copy)])
    sys.meta_path.insert(0, _CopyFinder(checkout))
    if checkout.linked:
        sys.addaudithook(functools.partial(detach_before_writing, checkout))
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

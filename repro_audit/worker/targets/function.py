"""`FILE.py:FUNC` and `module:FUNC`."""

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from repro_audit.errors import AuditError, suggest
from repro_audit.protocol import manifest
from repro_audit.worker import user_code
from repro_audit.worker.bytecode import compile_file
from repro_audit.worker.targets.base import Workload
from repro_audit.worker.targets.feed import feed, read_inputs


class FunctionWorkload(Workload):
    def run(self) -> None:
        session, target = self.session, self.target
        inputs = read_inputs(session.job)
        sys.argv = [target.path, *target.args]
        session.start_tracing()
        function = load_function(target)
        extra = self._check_arguments(function, list(inputs))
        if session.job.compile_target:
            for framework in list(session.frameworks.values()):
                function = framework.compiled(function)
        feed(self, inputs, lambda arrays: function(**arrays, **extra))

    def _check_arguments(self, function: Callable[..., Any], inputs: list[str]) -> dict[str, Any]:
        """The arguments other than the inputs. A function with a `device` parameter gets `--device`."""
        extra, device = dict(self.target.params), self.session.job.device
        try:
            signature = inspect.signature(function)
        except ValueError:
            return extra
        if (parameter := signature.parameters.get("device")) and (device or parameter.default is parameter.empty):
            extra["device"] = device or "cpu"
        try:
            signature.bind(**dict.fromkeys(inputs), **extra)
        except TypeError as error:
            given = "--input NAME=FILE, and each side's arg.NAME=VALUE," if self.target.params else "--input NAME=FILE"
            problem = f"cannot call {self.target.function}{signature}: {error}."
            raise AuditError(f"{problem}\nEach {given} is one argument.") from None
        return extra


def load_function(target: manifest.Target) -> Callable[..., Any]:
    module, name = _load_module(target.path), target.function
    function: Any = module
    for part in name.split("."):
        function = getattr(function, part, None)
    if not callable(function):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise AuditError(f"{target.path} has no function {name!r}. {suggest(name, own) if own else ''}")
    return function  # type: ignore[no-any-return]


def _load_module(path: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    if path.endswith(".py"):
        return _load_file(Path(path).absolute())
    top = importlib.util.find_spec(path.partition(".")[0])
    for location in (top.submodule_search_locations or [top.origin or path]) if top else ():
        user_code.adopt(location)
    try:
        return importlib.import_module(path)
    except ModuleNotFoundError as error:
        if f"{path}.".startswith(f"{error.name}."):
            raise AuditError(f"there is no module {path!r}. For a file, write FILE.py:FUNCTION.") from None
        raise


def _load_file(path: Path) -> ModuleType:
    """Import it as its project would: as part of its package, if it is in one."""
    user_code.adopt(str(path))
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    sys.path.insert(0, str(root))
    name = ".".join(path.relative_to(root).with_suffix("").parts)
    if name in sys.modules or name in sys.stdlib_module_names or "." in path.stem:
        name = user_code.ALIAS
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(compile_file(path), vars(module))
    return module

"""What every framework's support does the same way: throw the switches, and read them back."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from repro_audit.arithmetic.emulation import Emulation
from repro_audit.arithmetic.ledger import Ledger
from repro_audit.errors import AuditError
from repro_audit.floats.formats import DTYPES, DType
from repro_audit.profiles.passes import PASSES
from repro_audit.profiles.settings import CANNOT, EMULATED, setting_for
from repro_audit.profiles.switches import MODULES, Switch, switches_of
from repro_audit.profiles.variables import variables_hold
from repro_audit.storage.tensor import Array, Tensor
from repro_audit.worker.status import APPLIED, NOT_APPLICABLE, VARIABLE_CHANGED, SettingStatus, read_as

if TYPE_CHECKING:
    from repro_audit.suite.catalog import Op
    from repro_audit.worker.session import Session

UNUSED = {
    "cuda": SettingStatus("not-applicable", "no GPU is in use"),
    "inductor": SettingStatus("not-applicable", "nothing was compiled"),
    "grappler": SettingStatus("not-applicable", "no tf.function ran"),
    "xla": SettingStatus("not-applicable", "XLA compiled nothing"),
}


class Port(NamedTuple):
    """One input of a model. A dimension that the model leaves open is a name."""

    name: str
    dtype: DType
    shape: tuple[int | str, ...] | None

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype.name} [{'...' if self.shape is None else ', '.join(map(str, self.shape))}]"


class Model(NamedTuple):
    ports: list[Port]
    call: Callable[[dict[str, Array]], object]
    # Whether the model sees the memory order of its inputs.
    keeps_layout: bool = False


def port(name: str, dtype: str, shape: Iterable[int | str | None] | None) -> Port:
    """An open dimension with no name is called `batch` on the first axis, and INPUT.AXIS on the others."""
    if dtype not in DTYPES:
        raise AuditError(f"the model's input {name} has dtype {dtype}, which is unsupported. Call it from a function.")
    if shape is None:
        return Port(name, DTYPES[dtype], None)
    sizes = (
        size if size not in (None, "", -1) else f"{name}.{axis}" if axis else "batch" for axis, size in enumerate(shape)
    )
    return Port(name, DTYPES[dtype], tuple(size for size in sizes if size is not None))


class Framework:
    name: ClassVar[str]

    def __init__(self, session: Session) -> None:
        self.session = session
        self.settings = session.settings
        emulated = {key: value for key, value in self.settings.items() if key in EMULATED[self.name]}
        self.emulation = Emulation(emulated, Ledger(session.scratch / f"ledger-{session.rank.number}-{self.name}"))
        # For keys whose switches do not tell the whole story. None leaves the answer to the switches.
        self.readers: dict[str, Callable[[], SettingStatus | None]] = {}
        self._switches = {key: switches_of(self.name, key, self.settings) for key in self.settings}
        self._refused: dict[str, str] = {}

    def start(self) -> None:
        """Called right after the workload has imported the framework."""
        for key, switches in self._switches.items():
            for switch in switches:
                self.session.imports.after(MODULES[switch.module], functools.partial(self.apply_switch, key, switch))

    def enter_thread(self) -> None:
        """Called at the start of each thread that the workload makes."""
        for key, switches in self._switches.items():
            for switch in switches:
                if switch.per_thread:
                    self.apply_switch(key, switch)

    def unhooked(self) -> AbstractContextManager[object]:
        """A block in which this thread's ops are not intercepted."""
        return nullcontext()

    def peek(self, value: Any) -> Tensor | None:
        """The values of one of the framework's tensors, with no effect on it, or None for anything else."""
        return None

    def load_model(self, path: Path) -> Model:
        raise NotImplementedError

    def uses(self, need: str) -> bool:
        """Whether the workload used one of the things in UNUSED."""
        return False

    def environment(self) -> dict[str, str]:
        raise NotImplementedError

    def wrap(self, op: Op, function: Callable[..., Any]) -> Callable[..., Any]:
        return self.compiled(function) if self.settings.get("compile") else function

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def sees_gpu(self) -> bool:
        return False

    def read_back(self, key: str) -> SettingStatus:
        row = setting_for(key)
        if self.name not in row.meaning:
            return NOT_APPLICABLE
        if key.startswith("passes.") and key.removeprefix("passes.") not in PASSES[self.name]:
            return SettingStatus("unsupported", "it has no pass of this name")
        if row.meaning[self.name] == CANNOT:
            return (
                NOT_APPLICABLE
                if self.settings[key] == row.neutral
                else SettingStatus("unsupported", "it has no such mode")
            )
        if key in self._refused:
            return SettingStatus("unsupported", self._refused[key])
        reader = self.readers.get(key.partition(".")[0])
        return (reader and reader()) or self.emulation.finding(key) or self.read_switches(key)

    def read_switches(self, key: str) -> SettingStatus:
        switches = self._switches[key]
        relevant = [switch for switch in switches if not switch.needs or self.uses(switch.needs)]
        if switches and not relevant:
            return UNUSED[switches[0].needs]
        for switch in relevant:
            if (seen := eval(switch.read, _modules())) != switch.expected:
                return read_as(False, seen)
        return APPLIED

    def read_variables(self, key: str, need: str = "") -> SettingStatus:
        """For a library that has no getter."""
        if need and not self.uses(need):
            return UNUSED[need]
        return APPLIED if variables_hold(key, self.settings, os.environ) else VARIABLE_CHANGED

    def apply_switch(self, key: str, switch: Switch) -> None:
        try:
            exec(switch.quick or switch.write, _modules())
        except (AttributeError, RuntimeError) as error:
            self._refused[key] = f"this version refused it: {error}"


def _modules() -> dict[str, Any]:
    return {alias: sys.modules.get(module) for alias, module in MODULES.items()}

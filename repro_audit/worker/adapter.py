"""The base of each framework's `runtime.py`: it applies the switches of the framework's spec, and reads them back."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repro_audit.arithmetic.emulation import Emulation
from repro_audit.arithmetic.emulation_log import Event, Ledger
from repro_audit.interface.setting import CUDA, Choice, Switch, Way
from repro_audit.interface.spec import FrameworkSpec
from repro_audit.profiles.settings import is_foreign, meanings_of, setting_for, value_text
from repro_audit.profiles.variables import variables_hold
from repro_audit.storage.tensor import Tensor
from repro_audit.worker.models import Model
from repro_audit.worker.setting_status import APPLIED, NOT_APPLICABLE, VARIABLE_CHANGED, SettingStatus, read_as
from repro_audit.worker.user_code import users_line

if TYPE_CHECKING:
    from repro_audit.suite.op_definition import Op
    from repro_audit.worker.session_interface import Host
    from repro_audit.worker.trace.recorder import Recorder


class Adapter:
    def __init__(self, spec: FrameworkSpec, session: Host, recorder: Recorder | None) -> None:
        self.spec = spec
        self.session = session
        # Present if the run is traced.
        self.recorder = recorder
        self.settings = settings = session.settings
        self.is_exact = settings.get("arithmetic") == "exact"
        # The op suite and `accuracy` run only ops that pass through `wrap`.
        self.runs_suite_ops = (
            session.job.target.is_suite or session.job.target.path == "repro_audit.worker.accuracy_server"
        )
        self._meanings = {key: meaning for key in settings if (meaning := meanings_of(key).get(spec.name))}
        emulated = {
            key: settings[key]
            for key, meaning in self._meanings.items()
            if meaning.way in (Way.EMULATED, Way.SUITE_ONLY)
            and not any(settings[key] in other.own_values for other in meanings_of(key).values())
        }
        self.emulation = Emulation(emulated, Ledger(session.scratch / f"ledger-{session.rank.number}-{spec.name}"))
        # For keys whose switches do not tell the whole story. None leaves the answer to the switches.
        self.readers: dict[str, Callable[[], SettingStatus | None]] = {}
        self.switches = [
            (key, switch)
            for key, meaning in self._meanings.items()
            for switch in meaning.switches(Choice(key, settings))
        ]
        # By key and `Switch.needs`: a switch that was refused, or that did not hold for a part of the run.
        self._failures: dict[tuple[str, str], SettingStatus] = {}

    def start(self) -> None:
        """Called right after the workload has imported the framework."""
        after = self.session.imports.after
        for key, switch in self.switches:
            after(self.spec.switch_modules[switch.module], functools.partial(self._apply, key, switch))
        for setter in dict.fromkeys(setter for _, switch in self.switches for setter in switch.setters):
            watched = [(key, switch) for key, switch in self.switches if setter in switch.setters]
            self.after_each_call(setter, functools.partial(self._setter_called, watched))

    def enter_thread(self) -> None:
        """Called at the start of each thread that the workload makes."""
        for key, switch in self.switches:
            if switch.per_thread:
                self._apply(key, switch)

    def unhooked(self) -> AbstractContextManager[object]:
        """A block in which this thread's ops are not intercepted."""
        return nullcontext()

    def peek(self, value: Any) -> Tensor | None:
        """The values of one of the framework's tensors, with no effect on it, or None for anything else."""
        return None

    def load_model(self, path: Path) -> Model:
        raise NotImplementedError

    def uses(self, need: str) -> bool:
        """Whether the workload used CUDA, or one of the spec's `needs`."""
        return False

    def is_idle(self) -> bool:
        """It was imported, perhaps by another library, and computed nothing. The manifest then leaves it out."""
        return False

    def sees_gpu(self) -> bool:
        return False

    def is_compiling(self) -> bool:
        """A compiler may change switches for its own purposes, while it runs none of the workload's arithmetic."""
        return False

    def environment(self) -> dict[str, str]:
        """Facts for the manifest: `version.MODULE`, and others whose names start with the framework's."""
        raise NotImplementedError

    def wrap(self, op: Op, function: Callable[..., Any]) -> Callable[..., Any]:
        """One of the suite's ops, as this run's settings would have it."""
        return self.compiled(function) if self.settings.get("compile") else function

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def read_back(self, key: str) -> SettingStatus:
        meaning, value = self._meanings.get(key), self.settings[key]
        if key == "arithmetic":
            if not self.is_exact:
                return APPLIED
            return SettingStatus("emulated") if self.runs_suite_ops else self.read_exact()
        if meaning is None or (meaning.way is Way.UNSUPPORTED and value == setting_for(key).neutral):
            return NOT_APPLICABLE
        if key.startswith("passes.") and key.removeprefix("passes.") not in self.spec.passes:
            return SettingStatus("unsupported", "it has no pass of this name")
        if meaning.way is Way.UNSUPPORTED or is_foreign(key, value, self.spec.name):
            return SettingStatus("unsupported", meaning.limits.get(value, "it has no such mode"))
        reader = self.readers.get(key.partition(".")[0])
        status = (reader and reader()) or self._read_emulation(key) or self.read_switches(key)
        failures = [each for (of, need), each in self._failures.items() if of == key and (not need or self.uses(need))]
        # What the setting reads as at the end is the clearest news, unless the framework refused it.
        failures = [each for each in failures if status == APPLIED or each.status == "unsupported"]
        return failures[0] if failures else status

    def read_exact(self) -> SettingStatus:
        """What became of `arithmetic=exact` in a workload. A framework that refuses its ops one by one says so here."""
        return SettingStatus("unsupported", "its ops have no exact form outside the op suite")

    def read_switches(self, key: str) -> SettingStatus:
        switches = [switch for of, switch in self.switches if of == key]
        if not switches:
            return self.read_variables(key, *self._meanings[key].needs)
        relevant = [switch for switch in switches if not switch.needs or self.uses(switch.needs)]
        statuses = (status for status in map(self._read, relevant) if status != APPLIED)
        return next(statuses, APPLIED) if relevant else self.unused(switches[0].needs)

    def read_variables(self, key: str, *needs: str) -> SettingStatus:
        """For a library that has no getter."""
        if needs and not any(map(self.uses, needs)):
            return self.unused(needs[0])
        return APPLIED if variables_hold(key, self.settings, os.environ, [self.spec.name]) else VARIABLE_CHANGED

    def unused(self, need: str) -> SettingStatus:
        return SettingStatus("not-applicable", "no GPU is in use" if need == CUDA else self.spec.needs[need])

    def spot_check(self, switches: Iterable[tuple[str, Switch]]) -> None:
        """Read these now, in this thread, and remember any that do not hold."""
        for key, switch in switches:
            with suppress(AttributeError):
                if switch.read and (seen := self._evaluate(switch.read)) != switch.expected:
                    self.note_override(key, seen, switch.needs)

    def note_override(self, key: str, seen: object, need: str = "") -> None:
        where = f", at {line}" if (line := users_line()) else ""
        self._failures.setdefault((key, need), SettingStatus("overridden", f"it was {seen} for a time{where}"))

    def after_each_call(self, function: str, action: Callable[..., None]) -> None:
        """Pass the arguments of each call of MODULE:NAME to `action`, once the call returns, if the function exists."""
        module, _, path = function.partition(":")
        *owners, name = path.split(".")

        def install() -> None:
            with suppress(AttributeError):
                owner = functools.reduce(getattr, owners, sys.modules[module])
                original = getattr(owner, name)

                @functools.wraps(original)
                def observed(*args: Any, **kwargs: Any) -> Any:
                    result = original(*args, **kwargs)
                    action(*args, **kwargs)
                    return result

                setattr(owner, name, observed)

        self.session.imports.after(module, install)

    def _setter_called(self, watched: list[tuple[str, Switch]], /, *args: Any, **kwargs: Any) -> None:
        if not self.is_compiling() and not self.session.hooks_suspended():
            self.spot_check(watched)

    def _apply(self, key: str, switch: Switch) -> None:
        try:
            exec(switch.in_worker or switch.write, self._modules())
        except (AttributeError, KeyError, RuntimeError, TypeError) as error:
            self._failures[key, switch.needs] = SettingStatus("unsupported", f"this version refused it: {error}")

    def _read(self, switch: Switch) -> SettingStatus:
        try:
            seen = self._evaluate(switch.read) if switch.read else switch.expected
        except AttributeError as error:
            return SettingStatus("unsupported", f"this version lacks a switch: {error}")
        return read_as(seen == switch.expected, seen)

    def _read_emulation(self, key: str) -> SettingStatus | None:
        """None if the key is not emulated, or if the device did it."""
        if key not in self.emulation.active:
            return None
        ledger = self.emulation.ledger
        missed = ledger.ops(Event.MISSED, key)
        unreached = ", ".join(sorted({*missed, *ledger.ops(Event.OPAQUE, key)}))
        detail = unreached and f"it cannot reach inside {unreached}"
        if ledger.ops(Event.ACTED, key):
            return SettingStatus("emulated", detail)
        if ledger.ops(Event.NATIVE, key):
            return None
        if missed:
            return SettingStatus("unsupported", detail)
        if unreached:
            # Such an op may hold nothing that the setting is about, so it is no ground to refuse the run.
            setting = f"{key}={value_text(self.settings[key])}"
            self.session.notes.append(f"{setting} changed nothing in {self.spec.name}: {detail}.")
        return SettingStatus("not-applicable", detail or "no op that it acts on ran")

    def _evaluate(self, expression: str) -> object:
        return eval(_compiled(expression), self._modules())

    def _modules(self) -> dict[str, Any]:
        return {alias: sys.modules.get(module) for alias, module in self.spec.switch_modules.items()}


@functools.cache
def _compiled(expression: str) -> Any:
    return compile(expression, "<switch>", "eval")

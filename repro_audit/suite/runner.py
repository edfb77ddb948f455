"""Runs the suite, one framework after another."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from repro_audit.arithmetic.exact import NoExactForm
from repro_audit.errors import AuditError
from repro_audit.storage.tensor import Tensor
from repro_audit.suite.backend import Function, backend_for
from repro_audit.suite.catalog import cases
from repro_audit.suite.inputs import generate
from repro_audit.suite.op_definition import Case, Op

Wrap = Callable[[str, Op, Function], Function]


class Sink(Protocol):
    def input(self, name: str, tensor: Tensor) -> None:
        """Called once for each input, before its first use."""

    def output(self, name: str, value: Any) -> None:
        """`value` is a NumPy value, or the framework's own tensor on the host."""

    def skip(self, name: str, reason: str) -> None:
        """The op raised."""

    def progress(self, name: str) -> None:
        """The op is about to run."""


def run_suite(frameworks: Sequence[str], globs: Sequence[str], device: str, wrap: Wrap, sink: Sink) -> None:
    """Run what `globs` select. `wrap` may replace each op's function, which takes the framework's tensors."""
    inputs: dict[str, Tensor] = {}
    for framework, group in itertools.groupby(cases(frameworks, globs), lambda case: case.framework):
        backend = backend_for(framework, device)
        for case in group:
            sink.progress(case.name)
            operands = _operands(case, inputs, sink)
            try:
                with backend.scope():
                    function = wrap(framework, case.op, backend.function(case.op))
                    value = backend.fetch(function(*map(backend.tensor, operands)))
            except NoExactForm as error:
                sink.skip(case.name, str(error).partition("\n")[0])
            except AuditError:
                raise
            except Exception as error:
                sink.skip(case.name, reason_for(error))
            else:
                sink.output(case.name, value)


def _operands(case: Case, inputs: dict[str, Tensor], sink: Sink) -> list[Tensor]:
    names = [operand.stored_as(case.dtype) for operand in case.op.operands]
    for name, operand in zip(names, case.op.operands, strict=True):
        if name not in inputs:
            inputs[name] = generate(operand, case.dtype)
            sink.input(name, inputs[name])
    return [inputs[name] for name in names]


def reason_for(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"[:300]

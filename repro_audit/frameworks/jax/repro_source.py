"""Saves an equation or a jaxpr as source code that needs only JAX, for `explain --emit`."""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal
from jax.extend.core import primitives as public

from repro_audit.frameworks.jax import primitives
from repro_audit.worker.trace.repro_source import save_source

_IMPORTS = "import pickle\n\nimport jax\nimport numpy as np\nfrom jax.extend.core import primitives"


def save_equations(folder: Path, code: Any, operands: Sequence[Any]) -> None:
    """Nothing is saved if an op has no public name, or a parameter that cannot be stored, such as a loop's body."""
    writer = _Writer()
    names = [f"x{index}" for index in range(len(operands))]
    try:
        results = writer.equation(code, names) if isinstance(code, JaxprEqn) else writer.jaxpr(code, names)
        avals = [variable.aval for variable in getattr(code, "jaxpr", code).invars]
        arrays = [np.asarray(x, aval.dtype) for x, aval in zip(operands, avals, strict=True)]
        data = pickle.dumps((arrays, writer.constants, writer.params))
    except (KeyError, TypeError, AttributeError, pickle.PicklingError):
        return
    (folder / "inputs.pickle").write_bytes(data)
    lines = "".join(f"    {line}\n" for line in writer.lines)
    body = f"""inputs, constants, params = pickle.loads((HERE / "inputs.pickle").read_bytes())

@jax.jit
def function({", ".join(names)}):
{lines}    return [{", ".join(results)}]

with jax.enable_x64({bool(jax.config.jax_enable_x64)}):
    results = [np.asarray(x) for x in function(*inputs)]
return [x.astype(np.float32) if x.dtype.name == "bfloat16" else x for x in results]"""
    save_source(folder, "jax", _IMPORTS, body)


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: list[Any] = []
        self.params: list[dict[str, Any]] = []
        self._names = {id(value): name for name, value in vars(public).items()}

    def jaxpr(self, jaxpr: Any, arguments: list[str]) -> list[str]:
        inner = getattr(jaxpr, "jaxpr", jaxpr)
        names = dict(zip(inner.invars, arguments, strict=True))
        for variable, value in zip(inner.constvars, getattr(jaxpr, "consts", ()), strict=True):
            names[variable] = self._constant(value, variable.aval)

        def read(atom: Any) -> str:
            return self._constant(atom.val, atom.aval) if isinstance(atom, Literal) else names[atom]

        for equation in inner.eqns:
            names.update(zip(equation.outvars, self.equation(equation, [*map(read, equation.invars)]), strict=True))
        return [*map(read, inner.outvars)]

    def equation(self, equation: JaxprEqn, operands: list[str]) -> list[str]:
        primitive, number = equation.primitive, len(self.lines)
        if primitive.name in primitives.CALLS:
            return self.jaxpr(equation.params[primitives.CALLS[primitive.name]], operands)
        results = [f"y{number}_{index}" for index in range(len(equation.outvars))]
        targets = f"[{', '.join(results)}]" if primitive.multiple_results else results[0]
        arguments = ", ".join((*operands, f"**params[{number}]"))
        self.lines.append(f"{targets} = primitives.{self._names[id(primitive)]}.bind({arguments})")
        self.params.append(dict(equation.params))
        return results

    def _constant(self, value: Any, aval: Any) -> str:
        self.constants.append(np.array(value, aval.dtype))
        return f"constants[{len(self.constants) - 1}]"

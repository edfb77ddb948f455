"""Each emulation once, written against the few operations that every framework has.

Nothing here branches on a tensor's values, so the same code runs eagerly and inside compiled graphs.
"""

from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple, Protocol

from repro_audit.arithmetic.estimate import ONE, PERIOD, estimate_table
from repro_audit.arithmetic.ledger import Ledger
from repro_audit.floats.convert import largest
from repro_audit.floats.formats import DTYPES
from repro_audit.profiles.settings import Settings, setting_for

ROOTS = ("sqrt", "rsqrt", "reciprocal")
PRODUCTS = ("matmul", "conv")
FLOATS = ("float64", "float32", "float16", "bfloat16")

# The keys that act on an op of each role. The first that is set wins.
_KEYS = {
    "matmul": ("autocast", "matmul_precision"),
    "conv": ("autocast", "conv_precision"),
    "sqrt": ("exact_sqrt", "approx_sqrt"),
    "rsqrt": ("exact_sqrt", "approx_sqrt"),
    "reciprocal": ("exact_sqrt",),
    "estimated": ("avoid_estimates",),
}
_ARITHMETIC = {"overflow"}.union(*_KEYS.values())
_ACTS_ON = {
    **dict.fromkeys(("autocast", "matmul_precision", "conv_precision"), ("float32",)),
    "approx_sqrt": ("float32", "float16", "bfloat16"),
}
_DROPPED_BITS = {"tf32": 13, "bf16": 16}
_SMALLEST_NORMAL, _INFINITY = 0x00800000, 0x7F800000


class Ops(Protocol):
    """Tensors also have to take the arithmetic, comparison and bitwise operators."""

    def dtype(self, x: Any) -> str: ...
    def cast(self, x: Any, dtype: str) -> Any: ...
    def bitcast(self, x: Any, dtype: str) -> Any: ...
    def where(self, condition: Any, x: Any, y: Any) -> Any: ...
    def take(self, table: Any, index: Any) -> Any: ...
    def isinf(self, x: Any) -> Any: ...
    def any(self, x: Any) -> Any: ...
    def full(self, like: Any, value: float) -> Any: ...
    def exact_sqrt(self, x: Any) -> Any: ...
    def has_tf32(self, x: Any) -> bool: ...


class Call(NamedTuple):
    """One op, about to run."""

    role: str
    operands: Sequence[Any]
    execute: Callable[[Sequence[Any]], list[Any]]
    # The operands that are multiplied together, in a matmul or a convolution.
    factors: Container[int] = (0, 1)
    # The operands whose elements each feed one element of the result.
    elementwise: Container[int] = ()
    # It cannot overflow, or it was given an Inf as a plain number.
    keeps_inf: bool = False
    # For the role "estimated": the same function of float64 operands, by a way that uses no estimate.
    in_float64: Callable[[Sequence[Any]], Any] | None = None


class Emulation:
    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self.active = {
            key: value for key, value in settings.items() if key in _ARITHMETIC and value != setting_for(key).neutral
        }
        self.ledger = ledger

    def touches(self, role: str) -> bool:
        return "overflow" in self.active or self.key_for(role) is not None

    def key_for(self, role: str) -> str | None:
        """The setting that replaces the ops of this role."""
        return next((key for key in _KEYS.get(role, ()) if key in self.active), None)

    def is_native(self, xp: Ops, key: str, x: Any) -> bool:
        return self.active[key] == "tf32" and xp.has_tf32(x)

    def miss(self, xp: Ops, key: str | None, op: str, x: Any) -> None:
        """An op on `x` holds arithmetic that `key` is about, and runs as it is."""
        if key in self.active and xp.dtype(x) in _ACTS_ON.get(key, FLOATS):
            self._miss(xp, key, op, x)

    def run(self, xp: Ops, call: Call) -> list[Any]:
        """The op's results as the emulated hardware would give them. A result that is unchanged is the op's own."""
        saturate = "overflow" in self.active and not call.keeps_inf
        # Whatever is needed from the operands is taken first, since the op may overwrite them.
        kept = _infinite_operands(xp, call) if saturate else None
        key = self.key_for(call.role)
        if key is None:
            results = call.execute(call.operands)
        elif call.role in ROOTS:
            results = self._root(xp, key, call)
        elif call.role == "estimated":
            results = self._without_estimates(xp, key, call)
        else:
            results = self._product(xp, key, call)
        if "overflow" in self.active:
            self.ledger.add("acted", "overflow")
        return [_saturated(xp, result, kept) for result in results] if saturate else results

    def _miss(self, xp: Ops, key: str, op: str, x: Any) -> None:
        if not self.is_native(xp, key, x):
            self.ledger.add("missed", key, op)

    def _without_estimates(self, xp: Ops, key: str, call: Call) -> list[Any]:
        if call.in_float64 is None or any(xp.dtype(x).startswith("complex") for x in call.operands):
            return call.execute(call.operands)
        self.ledger.add("acted", key)
        wide = call.in_float64([xp.cast(x, "float64") for x in call.operands])
        return [xp.cast(wide, xp.dtype(own)) for own in call.execute(call.operands)]

    def _root(self, xp: Ops, key: str, call: Call) -> list[Any]:
        x = call.operands[0]
        dtype = xp.dtype(x)
        if dtype.startswith("complex") or (dtype == "float64" and key == "approx_sqrt"):
            return call.execute(call.operands)
        self.ledger.add("acted", key)
        wide = x if dtype in ("float32", "float64") else xp.cast(x, "float32")
        if key == "exact_sqrt":
            root = wide if call.role == "reciprocal" else xp.exact_sqrt(wide)
            root = root if call.role == "sqrt" else xp.full(root, 1.0) / root
            return [xp.cast(root, xp.dtype(own)) for own in call.execute(call.operands)]
        root, normal = _approximate_root(xp, wide, call.role)
        return [xp.where(normal, xp.cast(root, xp.dtype(own)), own) for own in call.execute(call.operands)]

    def _product(self, xp: Ops, key: str, call: Call) -> list[Any]:
        level = str(self.active[key])
        factors = [i for i, x in enumerate(call.operands) if i in call.factors and xp.dtype(x) == "float32"]
        if key != "autocast" and xp.dtype(call.operands[0]) == "complex64":
            self._miss(xp, key, "complex products", call.operands[0])
        if not factors:
            return call.execute(call.operands)
        if self.is_native(xp, key, call.operands[factors[0]]):
            self.ledger.add("native", key)
            return call.execute(call.operands)
        self.ledger.add("acted", key)
        results = call.execute(
            [self._rounded(xp, x, level) if i in factors else x for i, x in enumerate(call.operands)]
        )
        return [self._rounded(xp, result, level) for result in results] if key == "autocast" else results

    def _rounded(self, xp: Ops, x: Any, level: str) -> Any:
        """float32 values rounded to a narrower format, to nearest with ties to even, and still held as float32."""
        if level == "float16":
            if "overflow" in self.active:
                x = _clamped(xp, x, largest(DTYPES[level]), xp.isinf(x))
            return xp.cast(xp.cast(x, level), "float32")
        unit = 1 << _DROPPED_BITS.get(level, 16)
        bits = xp.bitcast(x, "int32")
        nudged = xp.where((bits & unit) == 0, bits + (unit // 2 - 1), bits + unit // 2)
        return xp.where((bits & 0x7FFFFFFF) >= _INFINITY, x, xp.bitcast(nudged & -unit, "float32"))


def _approximate_root(xp: Ops, a: Any, role: str) -> tuple[Any, Any]:
    """The estimate after one Newton step, and where that applies: on positive normal numbers.

    The step is taken in [1, 4) and scaled back by a power of two, which is exact, so that it cannot underflow.
    """
    table = estimate_table()
    bits = xp.bitcast(a, "int32")
    offset = (bits & 0x7FFFFFFF) - ONE
    within = offset & (PERIOD - 1)
    scale = (offset - within) // 2
    m = xp.bitcast(within + ONE, "float32")
    x = xp.bitcast(xp.take(table, within // (PERIOD // len(table))), "float32")
    rsqrt = x * (1.5 - (0.5 * m) * (x * x))
    root = xp.bitcast(m * rsqrt, "int32") + scale if role == "sqrt" else xp.bitcast(rsqrt, "int32") - scale
    return xp.bitcast(root, "float32"), (bits >= _SMALLEST_NORMAL) & (bits < _INFINITY)


def _infinite_operands(xp: Ops, call: Call) -> Any:
    """Where a result may have its Inf from an operand, or None if no operand can hold one."""
    kept = None
    for index, x in enumerate(call.operands):
        if xp.dtype(x) in (*FLOATS, "float8_e5m2"):
            infinite = xp.isinf(x) if index in call.elementwise else xp.any(xp.isinf(x))
            kept = infinite if kept is None else kept | infinite
    return kept


def _saturated(xp: Ops, result: Any, kept: Any) -> Any:
    dtype = xp.dtype(result)
    if dtype == "float8_e5m2":
        return xp.cast(_clamped(xp, xp.cast(result, "float32"), largest(DTYPES[dtype]), kept), dtype)
    return _clamped(xp, result, largest(DTYPES[dtype]), kept) if dtype in FLOATS else result


def _clamped(xp: Ops, x: Any, limit: float, kept: Any) -> Any:
    top = xp.full(x, limit)
    clamped = xp.where(x > top, top, xp.where(x < -top, -top, x))
    return clamped if kept is None else xp.where(kept, x, clamped)

"""The table of emulations, and the choice among them for each op."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from repro_audit.arithmetic.approx_sqrt import approximate_root
from repro_audit.arithmetic.avoid_estimates import without_estimates
from repro_audit.arithmetic.emulation_interface import FLOATS, PRODUCTS, ROOTS, Call, Context, Ops
from repro_audit.arithmetic.emulation_log import Event, Ledger
from repro_audit.arithmetic.exact_sqrt import exact_root
from repro_audit.arithmetic.precision import mixed_precision, rounded_operands
from repro_audit.arithmetic.saturation import infinite_operands, saturated
from repro_audit.profiles.settings import Settings, setting_for


class _Row(NamedTuple):
    roles: tuple[str, ...]
    dtypes: tuple[str, ...]
    replace: Callable[[Context, Call], list[Any]]


# By setting. Of two that replace the same op, the first wins. `overflow` acts on the results of every op.
_ROWS = {
    "autocast": _Row(PRODUCTS, ("float32",), mixed_precision),
    "matmul_precision": _Row(("matmul",), ("float32",), rounded_operands),
    "conv_precision": _Row(("conv",), ("float32",), rounded_operands),
    "exact_sqrt": _Row(ROOTS, FLOATS, exact_root),
    "approx_sqrt": _Row(("sqrt", "rsqrt"), ("float32", "float16", "bfloat16"), approximate_root),
    "avoid_estimates": _Row(("estimated",), FLOATS, without_estimates),
}


class Emulation:
    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        known = (key for key in settings if key in (*_ROWS, "overflow"))
        self.active = {key: settings[key] for key in known if settings[key] != setting_for(key).neutral}
        self.ledger = ledger
        self._keys = {role: key for key, row in reversed(_ROWS.items()) if key in self.active for role in row.roles}

    def touches(self, role: str) -> bool:
        return "overflow" in self.active or role in self._keys

    def key_for(self, role: str) -> str | None:
        """The setting that replaces the ops of this role."""
        return self._keys.get(role)

    def is_native(self, xp: Ops, key: str, x: Any) -> bool:
        return Context(xp, key, self.active, self.ledger).is_native(x)

    def miss(self, xp: Ops, key: str | None, op: str, x: Any) -> None:
        """An op on `x` holds arithmetic that `key` is about, and runs as it is."""
        if key in self.active and xp.dtype(x) in _ROWS[key].dtypes and not self.is_native(xp, key, x):
            self.ledger.add(Event.MISSED, key, op)

    def pass_over(self, xp: Ops, op: str, operands: Iterable[Any], roles: Iterable[str] | None = None) -> None:
        """An op runs as it is, and may hold arithmetic of these roles. With None it may hold any, and may overflow."""
        keys = self.active if roles is None else {*filter(None, map(self.key_for, roles))}
        for x in operands:
            for key in keys:
                if xp.dtype(x) in (_ROWS[key].dtypes if key in _ROWS else FLOATS) and not self.is_native(xp, key, x):
                    self.ledger.add(Event.OPAQUE, key, op)

    def run(self, xp: Ops, call: Call) -> list[Any]:
        """The op's results as the emulated hardware would give them. A result that is unchanged is the op's own."""
        saturate = "overflow" in self.active and not call.keeps_inf
        # Whatever is needed from the operands is taken first, since the op may overwrite them.
        kept = infinite_operands(xp, call) if saturate else None
        if key := self.key_for(call.role):
            results = _ROWS[key].replace(Context(xp, key, self.active, self.ledger), call)
        else:
            results = call.execute(call.operands)
        if "overflow" in self.active:
            self.ledger.add(Event.ACTED, "overflow")
        return [saturated(xp, result, kept) for result in results] if saturate else results

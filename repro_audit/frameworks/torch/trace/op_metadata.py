"""What the trace needs to know about each ATen op."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from repro_audit.frameworks.torch import dispatch
from repro_audit.frameworks.torch.dispatch import OpFacts
from repro_audit.frameworks.torch.source_locations import Place
from repro_audit.protocol.trace import Kind, Output, Step
from repro_audit.worker.trace.writer import Form

MAX_FORMS = 4096
# These replace all of their first argument, or take only its shape.
IGNORE_FIRST = frozenset(
    """
    copy fill zero uniform normal bernoulli random exponential cauchy geometric log_normal set resize zeros_like
    ones_like full_like rand_like randn_like randint_like empty_like new_empty new_empty_strided new_zeros new_ones
    new_full _foreach_copy _foreach_zero
    """.split()  # noqa: SIM905
)
# How many of an op's results are values. The rest are scratch space or random state, with arbitrary bytes.
REAL_RESULTS = {
    "mkldnn_rnn_layer": 3,
    "_cudnn_rnn": 3,
    "cudnn_batch_norm": 3,
    "_embedding_bag": 1,
    "_embedding_bag_forward_only": 1,
    "_ctc_loss": 1,
    "log_sigmoid_forward": 1,
    **{f"_scaled_dot_product_{kernel}_attention": 1 for kernel in ("flash", "efficient", "cudnn")},
}
# These are given an empty tensor to fill, or to fill a part of.
FILL_PARTS = {
    f"aten.{name}{end}"
    for name in ("index_put", "index_copy", "index_fill", "scatter", "masked_scatter", "put", "rrelu_with_noise")
    for end in ("", "_")
}
# In training these update the running mean and variance, which their schemas do not say.
UPDATE_STATISTICS = ("native_batch_norm", "cudnn_batch_norm")
_SCRATCH_READERS = (
    *(f"{name}_backward" for name in ("mkldnn_rnn_layer", "_cudnn_rnn", "_ctc_loss", "log_sigmoid")),
    "_embedding_bag",
)


@dataclass(slots=True)
class Plan:
    op: str
    kind: Kind
    random: bool
    # It reads all its arguments and writes none, and all its results are values.
    is_pure: bool
    _forms: dict[Hashable, Form] = field(default_factory=dict)

    def form(self, place: Place, outputs: tuple[tuple[Any, Any], ...], rank: int | None) -> Form:
        """`outputs` has the dtype and the shape of each."""
        if (form := self._forms.get((place, outputs))) is None:
            if len(self._forms) > MAX_FORMS:
                self._forms.clear()
            step = Step(self.op, place.source, place.module, self.kind, place.phase, random=self.random, rank=rank)
            step.outputs = [Output("", str(dtype)[6:], tuple(shape)) for dtype, shape in outputs]
            form = self._forms[place, outputs] = Form(step)
        return form


@functools.cache
def plan_for(func: Any) -> Plan | None:
    """None for an op that is not traced."""
    facts = dispatch.facts_of(func)
    if func.namespace in ("profiler", "prim") or facts.base == "detach":
        return None
    kind = _kind(func, facts)
    random = kind != "view" and dispatch.draws(func)
    unusual = facts.writes or facts.base in (*IGNORE_FIRST, *REAL_RESULTS, *UPDATE_STATISTICS)
    return Plan(facts.name, kind, random, func.namespace == "aten" and kind in ("compute", "move") and not unusual)


def _kind(func: Any, facts: OpFacts) -> Kind:
    if facts.view:
        return "view"
    if "empty" in facts.base or facts.base in ("resize", "set"):
        return "empty" if "empty" in facts.base else "view"
    if "c10d" in func.namespace or facts.base.startswith(_SCRATCH_READERS):
        return "opaque"
    return "move" if facts.base in dispatch.MOVES or facts.base == "_local_scalar_dense" else "compute"

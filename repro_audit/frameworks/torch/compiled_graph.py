"""Records the ATen ops that eager execution runs for a compiled graph, and compiles parts of that record.

The compiler's own graph would not do. It has already replaced ops such as layer_norm with formulas, so running it op by
op does not give eager execution's bits.
"""

import random
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves, tree_map_only

from repro_audit.frameworks.torch import dispatch
from repro_audit.frameworks.torch.dispatch import OpFacts, Values, tensors_in, unhooked
from repro_audit.protocol.shadow import Place
from repro_audit.storage.tensor import Tensor
from repro_audit.worker.trace.compiled_graph import Node, Part, Result, check_size


@dataclass(eq=False)
class _Value:
    tensor: Any
    node: int | None
    # The node that last wrote its memory, if this is another view of that memory.
    writer: int | None = None
    used: bool = False


class _Op(NamedTuple):
    func: Any
    # With a `_Value` in the place of each tensor.
    arguments: tuple[Any, Any]
    inputs: list[_Value]
    written: list[_Value]
    results: list[_Value]

    def used_results(self) -> list[_Value]:
        """An op may also return scratch space, or statistics that only a backward pass reads."""
        return [value for value in self.results if value.used] or self.results[:1]


class AtenGraph(dispatch.Mode):
    def __init__(self, compiler: Callable[..., Any], gpus: list[int]) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self.results: list[Result] = []
        self.place = Place("", "")
        self._compiler, self._gpus = compiler, gpus
        self._ops: list[_Op] = []
        self._bytes = 0
        # Autograd saves tensors under new identities, so a value is known by its storage and its layout in there.
        self._current: dict[int, dict[Hashable, _Value]] = {}
        self._writers: dict[int, tuple[int, Any]] = {}
        self._forward_places: dict[int, Place] = {}
        self._in_backward = False

    def start_backward(self) -> None:
        self._in_backward = True

    def finish(self, results: list[Any]) -> None:
        self.results = [Result(Values(value.tensor), _maker(value)) for value in map(self._read, results)]

    def handle(self, func: Any, facts: OpFacts, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if "empty" in facts.base or func.namespace in ("profiler", "prim") or facts.base in ("detach", "alias"):
            return func(*args, **kwargs)
        written = [
            x for key, arg in (*enumerate(args), *kwargs.items()) if key in facts.writes for x in tensors_in(arg)
        ]
        returned = self._record(func, facts.name, args, kwargs, written, _is_separable(func, facts, args))
        op = self._ops[-1]
        if facts.view or facts.base in dispatch.MOVES:
            dtypes = {value.tensor.dtype for value in (*op.inputs, *op.results) if value.tensor.is_floating_point()}
            self.nodes[-1] = self.nodes[-1]._replace(rounds=len(dtypes) > 1)
        return returned

    def handle_higher_order(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self._record(func, func.name(), args, kwargs, [], separable=False)

    def values(self, node: int) -> list[Tensor]:
        return [Values(value.tensor) for value in self._ops[node].used_results()]

    def run_compiled(self, parts: Sequence[Part]) -> list[list[Tensor]]:
        def evaluate(*given: Any) -> list[Any]:
            supply = iter(given)
            return [x for part in parts for x in self._evaluate(part, supply)]

        state = random.getstate()
        with unhooked(), torch.no_grad(), torch._C._DisableAutocast(), torch.random.fork_rng(devices=self._gpus):
            inputs = [snapshot(value.tensor) for part in parts for value in self._arguments(part)]
            try:
                compiled = iter(self._compiler(make_fx(evaluate)(*inputs), inputs)(*inputs))
            finally:
                random.setstate(state)
            return [[Values(next(compiled).clone()) for _ in self._outputs(part)] for part in parts]

    def run_in_float64(self, part: Part) -> list[Tensor]:
        with unhooked(), torch.no_grad(), torch._C._DisableAutocast():
            given = (value.tensor.to(_widened(value.tensor.dtype), copy=True) for value in self._arguments(part))
            return list(map(Values, self._evaluate(part, given, _widened)))

    def _record(
        self, func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any], written: list[Any], separable: bool
    ) -> Any:
        arguments = tree_map_only(torch.Tensor, self._read, (args, kwargs))
        inputs = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, _Value)]
        before, index = list(map(self._read, written)), len(self.nodes)
        for x in written:
            for value in self._current.pop(_storage(x), {}).values():
                value.tensor = snapshot(value.tensor)
            # Holding the tensor keeps a new storage from getting the same address.
            self._writers[_storage(x)] = index, x
        returned = func(*args, **kwargs)
        results = []
        for x in _results(returned, written):
            self._bytes += x.nbytes * (_storage(x) not in self._current)
            results.append(self._remember(x, index))
        self._ops.append(_Op(func, arguments, inputs, before, results))
        place = self._here()
        sources = tuple(dict.fromkeys(value.node for value in inputs if value.node is not None))
        after = tuple(value.writer for value in inputs if value.writer is not None)
        self.nodes.append(
            Node(name, place.source, place.inner_source, place.module, place.phase, sources, after, True, separable)
        )
        check_size(len(self.nodes), self._bytes)
        return returned

    def _here(self) -> Place:
        """An op in the backward pass is put down to the forward op whose gradient it computes."""
        if not self._in_backward:
            self._forward_places.setdefault(torch._C._autograd._get_sequence_nr() - 1, self.place)
            return self.place
        if (node := torch._C._current_autograd_node()) is not None:
            self.place = self._forward_places.get(node._sequence_nr(), self.place)
        return self.place._replace(phase="backward")

    def _read(self, x: Any) -> _Value:
        value = self._current.get(_storage(x), {}).get(_layout(x))
        if value is None:
            value = self._remember(x, None)
            value.writer = self._writers.get(_storage(x), (None,))[0]
        value.used = True
        return value

    def _remember(self, x: Any, node: int | None) -> _Value:
        values = self._current.setdefault(_storage(x), {})
        with unhooked():
            value = _Value(x.detach(), node)
        # A view with the same layout is the same value, and the earlier one may still have to be copied before a write.
        if (earlier := values.get(_layout(x))) is not None:
            values[earlier] = earlier
        values[_layout(x)] = value
        return value

    def _arguments(self, part: Part) -> list[_Value]:
        members = set(part.nodes)
        read = (value for index in part.nodes for value in self._ops[index].inputs)
        return list(dict.fromkeys(value for value in read if value.node not in members))

    def _outputs(self, part: Part) -> list[_Value]:
        return [value for index in part.outputs for value in self._ops[index].used_results()]

    def _evaluate(self, part: Part, supply: Iterator[Any], dtype_for: Callable[[Any], Any] = lambda x: x) -> list[Any]:
        known = {value: next(supply) for value in self._arguments(part)}
        for op in map(self._ops.__getitem__, part.nodes):
            copies = {value: known[value].clone() for value in op.written}
            given = {value: known[value] for value in op.inputs} | copies
            args, kwargs = tree_map_only(torch.dtype, dtype_for, tree_map_only(_Value, given.get, op.arguments))
            known.update(zip(op.results, _results(op.func(*args, **kwargs), list(copies.values())), strict=True))
        return [known[value] for value in self._outputs(part)]


def snapshot(x: Any) -> Any:
    """A copy with the same strides, since they choose the kernel and the order of a sum."""
    with unhooked(), torch.no_grad():
        if not dispatch.is_plain(x) or not x.numel() or x.is_conj() or x.is_neg():
            return x.detach().clone()
        span = 1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
        return x.detach().as_strided((span,), (1,)).clone().as_strided(x.shape, x.stride()).detach()


def _maker(value: _Value) -> int | None:
    return value.writer if value.node is None else value.node


def _results(returned: Any, written: list[Any]) -> list[Any]:
    """An op that writes its arguments returns those, or nothing."""
    return list({id(x): x for x in written}.values()) or list(tensors_in(returned))


def _storage(x: Any) -> int:
    return int(x.untyped_storage()._cdata)


def _layout(x: Any) -> Hashable:
    return x.dtype, x.storage_offset(), tuple(x.shape), x.stride()


def _widened(dtype: Any) -> Any:
    return torch.float64 if dtype.is_floating_point else dtype


def _is_separable(func: Any, facts: OpFacts, args: Sequence[Any]) -> bool:
    """Compiled code draws random numbers in its own way, and a compiler needs to know the shape of each result."""
    if facts.base == "index":
        return all(x.dtype != torch.bool for x in tensors_in(args[1]))
    unknown_shape = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}.intersection(func.tags)
    return not (dispatch.draws(func) or unknown_shape)

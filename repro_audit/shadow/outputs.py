"""One side's outputs, each beside its shadow."""

import functools
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from repro_audit.floats.convert import decode
from repro_audit.protocol.shadow import StoredValue
from repro_audit.shadow.graph import FLOAT32_UNIT, Graph, read_values, unit_of
from repro_audit.shadow.output_pairing import rank_of, series_of
from repro_audit.shadow.python_numbers import UNKNOWN, Found, Numbers, printed_slack
from repro_audit.storage.capture import DigestTensor
from repro_audit.storage.mapped import mapped
from repro_audit.storage.tensor import Array, Bundle, digest_of

# A longer output is not looked for among the numbers that Python read.
_MAX_SERIES = 100_000
_MEMBER = re.compile(r"(^|\.)[0-9]+$")


class Output(NamedTuple):
    name: str
    shape: tuple[int, ...]
    digest: str
    is_float: bool
    # Flat, with complex numbers as pairs. `actual` is None if only a digest was stored, `shadow` if it was lost.
    actual: Array | None
    shadow: Array | None
    nodes: list[int]
    # The coarsest rounding that went into it.
    unit: float
    # For each element of a Python number or a series of them: the shadows that it may have.
    candidates: list[list[Found]] | None = None
    # The program computed a part of it in float64, where the shadow is no more exact than the program.
    through_float64: bool = False
    # Its elements are Python numbers that one op gave again and again, and not a printed row or array.
    is_series: bool = False

    def last(self, length: int) -> Output:
        """The end of a series."""
        assert self.actual is not None
        actual, candidates = self.actual[-length:], self.candidates and self.candidates[-length:]
        shadow = None if self.shadow is None else self.shadow[-length:]
        nodes = [each[0].node for each in candidates if each[0].node != UNKNOWN] if candidates else self.nodes
        return self._replace(
            shape=(length,), digest=digest_of(actual), actual=actual, shadow=shadow, nodes=nodes, candidates=candidates
        )


class Run:
    """A shadowed capture."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.graph = Graph(bundle)
        self._by_name: defaultdict[tuple[int, str], list[tuple[Path, StoredValue]]] = defaultdict(list)
        self._by_digest: dict[tuple[str, int], tuple[Path, StoredValue]] = {}
        for rank, folder, value in self.graph.values:
            if value.digest:
                self._by_digest.setdefault((value.digest, value.size), (folder, value))
            else:
                self._by_name[rank, value.name].append((folder, value))
        manifest = bundle.manifest
        self._digests = {entry.name: entry.digest for entry in manifest.tensors} if manifest else {}
        self._found_series: dict[str, dict[str, list[Found]]] = {}
        self._numbers = functools.cache(lambda rank: Numbers(self.graph.numbers_by_rank[rank]))

    def output(self, name: str) -> Output:
        tensor, digest = self.bundle.tensors[name], self._digests[name]
        is_float = tensor.dtype.inexact
        if isinstance(tensor, DigestTensor):
            return Output(name, tensor.shape, digest, is_float, None, None, [], 0.0)
        actual = _flat(decode(mapped(tensor), tensor.dtype))
        rank, own_name = rank_of(name) if self.graph.ranks > 1 else (0, name)
        stored = self._by_name.get((rank, own_name)) or list(filter(None, [self._by_digest.get((digest, tensor.size))]))
        shadow, candidates, nodes = None, None, [value.node for _, value in stored]
        if stored and sum(value.size for _, value in stored) == tensor.size:
            parts = [read_values(folder, value) for folder, value in stored]
            shadow = _flat(np.concatenate(parts) if len(parts) > 1 else parts[0])
        elif tensor.dtype.kind != "complex" and 0 < tensor.size <= _MAX_SERIES and rank < self.graph.ranks:
            candidates = self._from_python(name, rank, actual)
            shadow = np.array([each[0].shadow for each in candidates]) if candidates else None
            nodes = [each[0].node for each in candidates or () if each[0].node != UNKNOWN]
        unit = self.graph.unit_at(nodes)
        if shadow is not None and candidates is None and is_float:
            unit = max(unit, unit_of(tensor.dtype.name))
        wide = unit < FLOAT32_UNIT or self.graph.computes_in_float64(nodes)
        series = candidates is not None and len(tensor.shape) == 1 and self._recurs(nodes)
        return Output(name, tensor.shape, digest, is_float, actual, shadow, nodes, unit, candidates, wide, series)

    def _recurs(self, nodes: list[int]) -> bool:
        """Whether most are separate results of one op at one line. Those after the graph's end cannot be told apart."""
        recorded = [node for node in nodes if node >= 0]
        commonest = max(Counter(self.graph.line[list(set(recorded))].tolist()).values(), default=0)
        return len(recorded) < len(nodes) or commonest > max(len(recorded) // 2, 1)

    def _from_python(self, name: str, rank: int, actual: Array) -> list[list[Found]] | None:
        base = _MEMBER.sub("", series_of(name)[0])
        if actual.size > 1 or len(self._series[base]) < 2:
            return self._find(name, rank, actual)
        if base not in self._found_series:
            tensors = [self.bundle.tensors[member] for member in self._series[base]]
            values = np.array([decode(tensor.load(), tensor.dtype).item() for tensor in tensors])
            self._found_series[base] = dict(zip(self._series[base], self._find(name, rank, values) or (), strict=False))
        found = self._found_series[base].get(name)
        return [found] if found and found[0].node != UNKNOWN else self._find(name, rank, actual)

    def _find(self, name: str, rank: int, values: Array) -> list[list[Found]] | None:
        manifest, values = self.bundle.manifest, values.astype(np.float64)
        printed = manifest and manifest.observed and self.bundle.tensors[name].dtype.name == "float64"
        slack = printed_slack(values, manifest.printed_decimals or 0) if manifest and printed else np.zeros(len(values))
        return self._numbers(rank).find(values, slack)

    @functools.cached_property
    def _series(self) -> defaultdict[str, list[str]]:
        """The names under which single numbers were recorded again and again, or returned in a list."""
        series: defaultdict[str, list[str]] = defaultdict(list)
        for name, tensor in self.bundle.tensors.items():
            if tensor.size == 1 and tensor.dtype.kind != "complex" and not isinstance(tensor, DigestTensor):
                series[_MEMBER.sub("", series_of(name)[0])].append(name)
        return series


def _flat(values: Array) -> Array:
    values = values.reshape(-1)
    return values.astype(np.complex128).view(np.float64) if values.dtype.kind == "c" else values

"""What a framework provides so that one call of its compiled code can be reduced."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from repro_audit.storage.tensor import Tensor

MAX_OPS = 20_000
MAX_BYTES = 2 << 30


class Node(NamedTuple):
    """One op. Constants and the graph's arguments are not nodes."""

    op: str
    # The user's line, and the library's line that ran the op.
    source: str
    inner_source: str = ""
    module: str = ""
    phase: str = ""
    # The earlier nodes whose results it takes.
    inputs: tuple[int, ...] = ()
    # Earlier nodes that it depends on in another way, such as through memory that they wrote.
    after: tuple[int, ...] = ()
    # False if it only copies, selects or reshapes values. A cast does round.
    rounds: bool = True
    # False if it cannot be compiled by itself and compared, as when it draws random numbers.
    separable: bool = True


class Part(NamedTuple):
    """A subgraph. All that it takes from outside has the value that it had in the op-by-op run."""

    # In order of execution.
    nodes: tuple[int, ...]
    # The nodes whose results are wanted. The compiler is free to fuse the others away.
    outputs: tuple[int, ...]


class Result(NamedTuple):
    """One result of the step in the op-by-op run, with the node that made it, if one did."""

    value: Tensor
    node: int | None


class Graph(Protocol):
    """One call of compiled code, after it has been run op by op on the same inputs."""

    # In order of execution.
    nodes: list[Node]
    # In the order of the step's own results.
    results: list[Result]

    def values(self, node: int) -> Sequence[Tensor]:
        """The node's results in the op-by-op run."""

    def run_compiled(self, parts: Sequence[Part]) -> Sequence[Sequence[Tensor]]:
        """For each part, the `values` of its outputs in one flat list, from a single compilation of all the parts.

        Each part has arguments of its own, so that the compiler cannot connect two parts. Constants stay constants.
        """

    def run_in_float64(self, part: Part) -> Sequence[Tensor]:
        """The same values, computed op by op with no rounding below float64. It may raise anything if it cannot."""


class TooLargeError(Exception):
    pass


def check_size(ops: int, nbytes: int) -> None:
    """Call this during the op-by-op run, with the number of nodes and the size of the values kept so far."""
    if ops > MAX_OPS or nbytes > MAX_BYTES:
        raise TooLargeError

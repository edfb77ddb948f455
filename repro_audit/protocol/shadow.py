"""The records in a capture's `shadow/` folder. docs/capture-format.md is their specification."""

import enum
import struct
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

FOLDER = "shadow"
VERSION = 1
# The files in each rank's subfolder.
HEADER, CALLS, NODES, EDGES, SAMPLES = "header.json", "calls.jsonl", "nodes.bin", "edges.bin", "samples.bin"
NUMBERS, STEPS, VALUES = "numbers.bin", "steps.jsonl", "values.jsonl"
COMPARED = "compared.bin"

# The node of a value that was computed while the graph was not being recorded.
UNRECORDED = -1
# An argument of the draw that stands for a pick from a Python list. Its value is a digest of the generator's state.
PICK = "picks from a list"
# The ops of the nodes that stand for a choice among Python's floats which the shadows would make in another way.
PYTHON_CHOICES = ("min", "max", "sorted", "sort")
# An argument of an input that was computed out of the shadows' sight: a digest of the code, or "" if that is unknown.
COMPUTED_BY = "computed by"
# An argument of compiled code whose result is not that of its graph, apart from rounding.
UNLIKE_GRAPH = "unlike its graph"

# A value is sampled if its key, 16 bits from the middle of its mantissa, is below the node's window. The offset keeps
# zeros, infinities and other round numbers out of narrow windows.
KEY_OFFSET = 0x3A00
FULL_WINDOW = 1 << 16


class Kind(enum.IntEnum):
    """What a node of the value graph stands for."""

    # Data that no recorded op made, such as weights from a file.
    INPUT = 0
    # Random numbers.
    DRAW = 1
    COMPUTE = 2
    # It picks, joins or reorders its inputs' elements.
    MOVE = 3
    # A cast or a copy. The shadow is its input's.
    COPY = 4
    # It has no values of its own, and stands for its inputs: memory that several ops wrote, or a step's state.
    JOIN = 5
    # The op could not run in float64, so the shadow is only a copy of the program's own result.
    LOST = 6
    # An intermediate of a fused op. The program never had it, but an unfused version on the other side does.
    DETAIL = 7
    # A join of what every rank gave to one collective. The n-th such node of each rank is the same collective.
    COLLECTIVE = 8


class Place(NamedTuple):
    # file:line in the user's code, and in the library that ran the op.
    source: str = ""
    inner_source: str = ""
    module: str = ""
    # "backward", "optimizer", or empty for the forward pass.
    phase: str = ""
    # The user's line that made the library's layer, where `source` is the line that calls it.
    made_at: str = ""


# Plain arguments by name. A value is None, a bool, a number, a string, or a tuple of those.
Arguments = tuple[tuple[str, Any], ...]


class Call(NamedTuple):
    """An op at a place in the program."""

    op: str
    kind: Kind
    place: Place = Place()
    arguments: Arguments = ()
    # What the program calls the result, such as "buffer rates".
    label: str = ""
    # The variables that held the arguments, from a framework that runs an op after its line has left the stack.
    variables: tuple[tuple[str, str], ...] = ()


@dataclass
class IntegerSource:
    """A line of the user's that computes a Python integer which an op's line uses."""

    source: str
    # A digest of its code.
    text: str
    # False for the head of a loop, and for arithmetic in the arguments of a call.
    is_assigned: bool


@dataclass
class StoredCall:
    """A line of `calls.jsonl`. Nodes that agree in all of this share one."""

    op: str
    kind: Kind
    source: str = ""
    inner_source: str = ""
    module: str = ""
    phase: str = ""
    made_at: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    # The variables that held those arguments on the source line, such as {"other": "eps", "alpha": "-lr"}.
    variables: dict[str, str] = field(default_factory=dict)
    label: str = ""
    dtype: str = ""
    shape: tuple[int, ...] = ()
    # A digest of the code on the user's line.
    text: str = ""
    # Where no variable held a float argument: those on the line that it may have been computed from.
    line_floats: dict[str, float] = field(default_factory=dict)
    integer_sources: list[IntegerSource] = field(default_factory=list)


# A record of `nodes.bin`. Its inputs are next in `edges.bin` (int32), and its samples in `samples.bin` (float64).
NODE_FIELDS = (
    ("call", "I"),
    ("step", "I"),
    ("inputs", "I"),
    ("samples", "I"),
    ("window", "I"),
    # The sum of the program's own bits, which does not depend on their order.
    ("fingerprint", "I"),
    # The shadow's sum, its sum of squares, and a sum with a weight for each position. NaN if not measured.
    ("total", "d"),
    ("squares", "d"),
    ("order", "d"),
    # Of floats: the typical relative distance from the shadow. Of integers: the share of elements that differ from it.
    ("error", "f"),
    # Of an addition: the share of the smaller operand that was rounded away. Of a decision: how near the tie was.
    # Inf if the result overflowed.
    ("detail", "f"),
)
NODE = struct.Struct("<" + "".join(code for _, code in NODE_FIELDS))

# A record of `numbers.bin`: one number that Python read from a tensor. `line` numbers the lines that read them.
NUMBER_FIELDS = (("actual", "d"), ("shadow", "d"), ("node", "i"), ("time", "i"), ("line", "i"), ("is_float", "?"))
NUMBER = struct.Struct("<" + "".join(code for _, code in NUMBER_FIELDS))

# A record of `compared.bin`: one float that a library has. `time` is the number of nodes so far.
COMPARED_FIELDS = (("actual", "d"), ("shadow", "d"), ("time", "i"), ("step", "i"), ("line", "i"))
COMPARED_NUMBER = struct.Struct("<" + "".join(code for _, code in COMPARED_FIELDS))

StepKind = Literal["optimizer", "token"]


@dataclass
class Step:
    """A line of `steps.jsonl`: the parameters after an optimiser step, or the tokens that a step chose."""

    kind: StepKind
    node: int
    # Some elements at fixed positions, and their shadows, as hexadecimal float64.
    actual: str
    shadow: str
    # The keys of some of the tensors. A resumed run has inputs with these keys.
    keys: list[int] = field(default_factory=list)


@dataclass
class StoredValue:
    """A line of `values.jsonl`: a whole shadow. Several lines with one name are the batches of one output."""

    # The output's name. A tensor that the program saved or handed to Python has none, and is known by its digest.
    name: str
    digest: str
    file: str
    offset: int
    dtype: str
    size: int
    node: int


@dataclass
class Loader:
    """Something that deals out the rows of a data set, such as a sampler that shares them between ranks."""

    op: str
    source: str
    rows: int
    rows_served: int


@dataclass
class Comparisons:
    """What goes with `compared.bin`."""

    # For each `line`: the user's line, and the library's if the library itself read the number from a tensor.
    lines: list[list[str]] = field(default_factory=list)
    # The thresholds that the libraries hold.
    limits: list[float] = field(default_factory=list)
    # Whether a library's object watches a metric, as an early stopper does.
    has_watcher: bool = False


@dataclass
class Alias:
    """A line kept the tensor of the node `old` without copying it, and the node `new` then changed it in place."""

    old: int
    new: int
    source: str
    text: str


@dataclass
class Aliases:
    changed: list[Alias] = field(default_factory=list)
    # The digests of all the lines that kept a tensor.
    texts: list[str] = field(default_factory=list)


@dataclass
class Header:
    version: int
    nodes: int
    # Ops ran after the graph had reached its limit.
    truncated: bool = False
    loaders: list[Loader] = field(default_factory=list)
    # The nodes of the last arrays that left a framework.
    handed_over: list[int] = field(default_factory=list)
    comparisons: Comparisons = field(default_factory=Comparisons)
    aliases: Aliases = field(default_factory=Aliases)


@dataclass(frozen=True)
class ShadowHints:
    """What a second shadowed run does differently, to be comparable with the other side."""

    # Keys of tensors that the other side read from a file. A tensor with one of them restarts its shadow from its
    # own rounded values, as it does there.
    anchors: frozenset[int] = frozenset()
    # Record the graph from this step on.
    from_step: int = 0


NO_HINTS = ShadowHints()


def key_of(size: int, fingerprint: int) -> int:
    """Identifies a tensor's own bits, in any shape and order."""
    return size << 32 | fingerprint

"""The pairing of indexes, against its definition on plain steps."""

from collections import defaultdict, deque
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from repro_audit.align import pairing
from repro_audit.protocol.trace import Output, Step
from repro_audit.protocol.trace_index import index_of

DIGESTS = st.lists(st.sampled_from("abcdefgh"), max_size=2)
TRACES = st.lists(st.tuples(st.sampled_from("fg"), DIGESTS, DIGESTS), max_size=12)


def steps_of(rows):
    return [
        Step(op, inputs=inputs, parents=[min(at, 2)] * len(inputs), outputs=[Output(x, "int8", ()) for x in outputs])
        for at, (op, inputs, outputs) in enumerate(rows)
    ]


@given(TRACES, TRACES, TRACES)
def test_windows_give_the_pairs_of_the_whole(start, own_rest, other_rest):
    own, other = steps_of(start + own_rest), steps_of(start + other_rest)
    waiting = defaultdict(deque)
    for position, step in enumerate(other):
        waiting[step.content].extend([position] * bool(step.outputs))
    partners = [waiting[step.content].popleft() if step.outputs and waiting[step.content] else -1 for step in own]
    known = {digest for step in other for digest in (*step.inputs, *(output.digest for output in step.outputs))}
    moved = [
        position
        for position, (step, partner) in enumerate(zip(own, partners, strict=True))
        if (step.outputs != other[partner].outputs if partner >= 0 else {x.digest for x in step.outputs} - known)
    ]
    with mock.patch.object(pairing, "WINDOW", 3):
        found = pairing.Pairing(index_of(own), index_of(other))
        assert (found.partners.tolist(), found.moved.tolist()) == (partners, moved)
        for position in moved:
            unknown = [position - min(position, 2) for digest in own[position].inputs if digest not in known]
            assert found.unknown_parents(position) == unknown
            assert found.first_unknown_parents()[position] == [*unknown, position][0]

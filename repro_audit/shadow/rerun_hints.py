"""Decides whether running a side again, in another way, would give a sharper answer."""

from repro_audit.protocol.shadow import Kind, ShadowHints
from repro_audit.shadow.run_pair import RunPair


def better_hints(runs: RunPair, side: int, old: ShadowHints) -> ShadowHints:
    """Where the other side reads a checkpoint or exported weights, this one has to round its shadows at the same place.

    And where the shadows part after the graph has reached its limit, it has to record the graph from that step.
    """
    if not any(gap.parted for gap in runs.gaps):
        return old
    graph, other, steps = runs.graphs[side], runs.graphs[1 - side], runs.steps
    anchors = other.keys((other.kind == Kind.INPUT) & (other.own_unit > 0)) - graph.keys(graph.kind == Kind.INPUT)
    if not steps.offsets[1 - side]:
        anchors &= graph.keys((graph.error > 0) & (graph.size > 1))
    from_step = old.from_step
    if (graph.truncated or other.truncated) and steps.curve:
        parting = steps.parting()
        # If the parameters agree to the end, the shadows part in what follows the training.
        step = parting.step if parting else steps.end
        recorded = min(each.nodes["step"].max(initial=0) for each in runs.graphs if each.truncated)
        if step >= recorded and (parting is None or parting.jumps):
            from_step = max(step - steps.offsets[side] - 1, 0)
    return ShadowHints(old.anchors | anchors, from_step)

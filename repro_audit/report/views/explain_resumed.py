"""The part of `explain`'s report on a run that resumed from a checkpoint of the other side."""

from repro_audit.report.document import Block, Heading, Text
from repro_audit.report.text import some
from repro_audit.shadow.result import Judgement
from repro_audit.shadow.resumed import source_of

NAMES_SHOWN = 5


def not_compared(found: Judgement | None, everything: bool) -> list[Block]:
    if not (found and found.outside_overlap):
        return []
    names = list(dict.fromkeys(map(source_of, found.outside_overlap)))
    listed = some(names, len(names) if everything else NAMES_SHOWN)
    return [Text(f"Not compared, since one run skips the earlier steps: {listed}", "dim")]


def advice(found: Judgement | None) -> list[Block]:
    """The state that a checkpoint most often lacks, given where the runs part. No run has tested it."""
    if not (found and found.resumed and found.is_fault and found.origins):
        return []
    first = found.origins[0]
    if found.nature == "random":
        state = "the state of every random number generator, and that nothing draws from one after it is restored"
    elif found.nature == "data":
        state = "the data loader's position, and the generator that shuffles it"
    elif first.phase == "optimizer" and first.reason == "arguments":
        state = "the learning-rate scheduler, and the optimiser with its step count"
    elif first.phase == "optimizer":
        state = "the optimiser's state, such as its momentum"
    else:
        state = "the step number, and all that the first origin reads, such as buffers and averages"
    return [Heading("What to check"), Text(f"That resuming restores {state}.")]

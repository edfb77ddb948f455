"""`allow_rounding`: whether a run differs from its baseline by rounding alone, judged by float64 shadows.

A baseline keeps a summary of its shadows in `shadows.json`. A shadowed run is several times slower than a plain one, so
one is made only to write that file, or when the plain run does not match the baseline.
"""

import functools
from collections.abc import Callable
from copy import replace
from pathlib import Path

import msgspec

from repro_audit.compare.results import Comparison
from repro_audit.compare.tolerance import Rules
from repro_audit.errors import AuditError
from repro_audit.execute.runs import bits_of
from repro_audit.shadow.graph import has_shadow
from repro_audit.shadow.result import Judgement, undecided
from repro_audit.shadow.summary import ShadowSummary, judge_summaries, summarise
from repro_audit.storage.config import read_text
from repro_audit.storage.tensor import Bundle

SHADOWS = "shadows.json"

# Gives the summary of a capture's shadows, or else the reason why there is none.
Summariser = Callable[[Bundle], ShadowSummary | str]


def stored_summary(capture: Bundle) -> ShadowSummary | str:
    """The summary in a baseline, or in a kept capture."""
    if capture.folder is None or not (path := capture.folder / SHADOWS).is_file():
        return f"{capture.label} was written without shadows. On code that is right, update it with rounding allowed"
    try:
        return msgspec.json.decode(read_text(path), type=ShadowSummary)
    except (RecursionError, msgspec.DecodeError) as error:
        raise AuditError(f"{path} is damaged: {error}.") from None


def write_summary(folder: Path, summary: ShadowSummary) -> None:
    """With a line for each output, so that a diff in git shows which changed."""
    text = msgspec.json.encode(summary)
    lines = (msgspec.json.encode({name: output})[1:-1] for name, output in summary.outputs.items())
    outputs = b"{\n" + b",\n".join(lines) + b"\n}"
    (folder / SHADOWS).write_bytes(text.replace(msgspec.json.encode(summary.outputs), outputs, 1) + b"\n")


def summariser(shadowed_run: Callable[[], Bundle], rules: Rules) -> Summariser:
    """For the plain runs of one workload. `shadowed_run` is called at most once, when it is first needed."""

    @functools.cache
    def shadowed() -> tuple[Bundle, ShadowSummary] | str:
        try:
            capture = shadowed_run()
        except AuditError as error:
            return f"the run with shadows failed: {error}".removesuffix(".")
        return (capture, summarise(capture, rules)) if has_shadow(capture) else "the workload cannot be shadowed"

    def summary_of(plain: Bundle) -> ShadowSummary | str:
        if isinstance(found := shadowed(), str):
            return found
        capture, own = found
        if bits_of(plain) == bits_of(capture):
            return own
        # A race, or compiled code that the shadows had to unfuse, gave the shadowed run other bits. The plain run is
        # the one to judge, so its outputs are measured against those shadows, and must be about as near to them.
        summary = summarise(replace(plain, folder=capture.folder), rules)
        integers = (
            {name: each.digest for name, each in side.outputs.items() if not each.is_float} for side in (own, summary)
        )
        if next(integers) == next(integers) and judge_summaries(own, summary).allowed:
            return summary
        return "the run with shadows gave other results than the plain run, and not by rounding alone"

    return summary_of


def judge_rounding(
    comparison: Comparison, before: Bundle, after: Bundle, summaries: tuple[Summariser, Summariser]
) -> Judgement:
    """Judges the outputs that failed `comparison`. The others have passed, and need no shadow."""
    failed = {tensor.name for tensor in comparison.tensors if tensor.verdict == "different"}
    if comparison.others:
        return undecided(f"{comparison.others[0].name} differs, and is not a number")
    sides = []
    for capture, summary_of in zip((before, after), summaries, strict=True):
        if isinstance(summary := summary_of(capture), str):
            return undecided(summary)
        outputs = {name: output for name, output in summary.outputs.items() if name in failed}
        digests = {entry.name: entry.digest for entry in capture.manifest.tensors} if capture.manifest else {}
        if any(name not in outputs or outputs[name].digest != digests[name] for name in failed & digests.keys()):
            return undecided(f"the shadows of {capture.label} are not those of its outputs")
        sides.append(replace(summary, outputs=outputs, others={}))
    judgement = judge_summaries(sides[0], sides[1])
    if judgement.nature is None:
        return undecided("an output has the same bytes in another dtype")
    if judgement.nature != "undecided":
        comparison.drop_size_hints()
    return judgement


def unshadowed(summary: ShadowSummary) -> list[str]:
    """The floating-point outputs that have values and no shadow."""
    return [name for name, output in summary.outputs.items() if output.is_float and output.actual and not output.shadow]

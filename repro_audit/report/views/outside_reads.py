"""The reads of outside state: those that `explain` confirmed, and those that `run` saw."""

from collections.abc import Sequence
from typing import Any

from repro_audit.audit.explain.outside_reads import Source
from repro_audit.profiles.secrets import Scrubber
from repro_audit.report.document import Block, Heading, Table, Text
from repro_audit.report.text import count, some

SHOWN = 8


def sources_phrase(sources: Sequence[Source]) -> str:
    """For a headline, such as "the clock at train.py:13"."""
    places: dict[str, list[str]] = {}
    for source in sources:
        places.setdefault(_PHRASES[source.kind], []).extend(filter(None, [source.source]))
    return ", and ".join(
        phrase + f" at {some(list(dict.fromkeys(lines)), 3)}" * bool(lines) for phrase, lines in places.items()
    )


def source_blocks(sources: Sequence[Source], everything: bool) -> list[Block]:
    if not sources:
        return []
    text = Scrubber().text
    title = "Source" if len(sources) == 1 else "Sources"
    blocks: list[Block] = [Heading(f"{title}, confirmed by replay" if sources[0].replayed else title)]
    shown = sources if everything else sources[:SHOWN]
    for number, (source, after) in enumerate(zip(shown, [*shown[1:], None], strict=True), 1):
        blocks.append(Text(f"{number}. {source.source + ': ' * bool(source.source)}{text(_detail(source))}"))
        # Lines that draw from one generator share their advice.
        if not after or (after.advice, after.verified_by) != (source.advice, source.verified_by):
            blocks += [Text(f"   {text(source.advice)}", "good"), Text(f"   {_proof(source)}", "dim")]
    if rest := len(sources) - len(shown):
        blocks.append(Text(f"{count(rest, 'more source')}. --all shows them.", "dim"))
    return blocks


def seen_blocks(sources: Sequence[Source], everything: bool) -> list[Block]:
    if not sources:
        return []
    rows = [[source.kind, source.source, _detail(source)] for source in sources]
    return [
        Heading("Outside state that it read"),
        Table(["kind", "line", "what"], rows, None if everything else SHOWN),
        Text(
            "Most such reads are harmless. `explain` finds those that matter, and checks the order of sets too.", "dim"
        ),
    ]


def seen_data(sources: Sequence[Source]) -> list[dict[str, Any]]:
    text = Scrubber().text
    return [
        {
            "kind": source.kind,
            "source": source.source or None,
            "detail": text(_detail(source)),
            "inner_source": source.inner_source or None,
        }
        for source in sources
    ]


def sources_data(sources: Sequence[Source]) -> list[dict[str, Any]]:
    text = Scrubber().text
    return [
        seen | {"advice": text(source.advice), "verified": bool(source.verified_by), "replayed": source.replayed}
        for source, seen in zip(sources, seen_data(sources), strict=True)
    ]


_PHRASES = {
    "entropy": "unseeded random numbers",
    "clock": "the clock",
    "directory-order": "the order of a folder's files",
    "file": "a file's content",
    "hash-order": "hash order",
    "workers": "a race between workers",
}


def _detail(source: Source) -> str:
    places = [f"in {source.inner_source}" * bool(source.inner_source)]
    places.append(f"called at {source.called_at}" * bool(source.called_at))
    return "; ".join(filter(None, (source.what, *places)))


def _proof(source: Source) -> str:
    if source.verified_by:
        return f"Verified: {source.verified_by} runs with the effect of this change gave the same bits."
    if not source.replayed:
        return "Not verified: a capture holds the file's digest and not its content, so it could not be replayed."
    return "Not verified: no run with the effect of this change could be made to agree."

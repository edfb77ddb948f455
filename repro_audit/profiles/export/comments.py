"""The comment that opens every export. Python and the shell both take it."""

import textwrap
from collections.abc import Iterable, Mapping

from repro_audit.profiles.secrets import shown_settings
from repro_audit.profiles.settings import Settings, settings_text

WIDTH = 118


def header(
    purpose: str, source: str, settings: Settings, left_out: Mapping[str, str], notes: Iterable[str] = ()
) -> list[str]:
    """`source` names the profiles. It stays off the first two lines, where Python looks for `coding=`."""
    lines = [*comment("Exported by repro-audit."), *comment(purpose), *comment(f"Profile: {source}")]
    shown = shown_settings(settings)
    if left_out:
        lines += ["#", "# The bits can differ from a run under the profile, since these settings are left out."]
    for reason in dict.fromkeys(left_out.values()):
        alike = {key: shown[key] for key in left_out if left_out[key] == reason}
        lines += comment(f"Left out: {settings_text(alike)} ({reason})")
    noted = [line for note in notes for line in comment(f"Note: {note}")]
    return [*lines, "#", *noted] if noted else lines


def comment(text: str) -> list[str]:
    """No character of `text` can end the comment, or act on a terminal."""
    inert = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    return textwrap.wrap(
        inert, WIDTH, initial_indent="# ", subsequent_indent="#   ", break_long_words=False, break_on_hyphens=False
    )


def joined(*sections: list[str]) -> str:
    return "\n\n".join("\n".join(section) for section in sections if section) + "\n"

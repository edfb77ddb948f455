"""Keeps secrets from the environment and the command line out of captures and reports."""

import os
import re
import sys

from msgspec.structs import replace

from repro_audit.profiles.settings import Settings
from repro_audit.protocol.manifest import Target

HIDDEN = "<hidden>"

_SECRET_NAME = re.compile(
    r"TOKEN(?!S|I)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|(?:^|_|API)KEY(?:$|_)|(?:^|_)(?:AUTH|PAT|PASS|DSN)(?:$|_)", re.I
)
# Narrower than the names of variables, since flags such as --eos-token and --sort-key are common.
_SECRET_FLAG = re.compile(
    r"\0--?(?:token|[\w-]*(?:(?:api|access|secret)[-_]?key|(?:hf|hub|access|auth|api)[-_]?token|password|secret))"
    r"[=\0]([^-\0][^\0]*)",
    re.I,
)
_URL_PASSWORD = re.compile(r"(?<=://)[^/\s:@]*:[^/\s@]+(?=@)")
# A shorter value, such as "1" or "true", is no secret, and hiding it would garble other text.
_SHORTEST = 8


def shown_settings(settings: Settings) -> Settings:
    """`settings` as they may be stored and printed."""
    return {
        key: (HIDDEN if _is_secret(key[4:], str(value)) else scrubbed(str(value))) if key.startswith("env.") else value
        for key, value in settings.items()
    }


def shown_target(target: Target, settings: Settings) -> Target:
    """`target` as it may be stored and printed."""
    words = (os.fsencode(word).decode(errors="replace") for word in target.args)
    return replace(target, args=tuple(scrubbed(word, settings) for word in words))


def without_secrets(settings: Settings) -> Settings:
    """`settings` as they may be written out to be used again. A secret has to come from the environment then."""
    return {key: value for key, value in shown_settings(settings).items() if HIDDEN not in str(value)}


def scrubbed(text: str, settings: Settings | None = None) -> str:
    """`text` without passwords in URLs, or the values of variables and flags whose names say they are secret."""
    given = {key[4:]: str(value) for key, value in (settings or {}).items() if key.startswith("env.")}
    for name, value in (*os.environ.items(), *given.items()):
        if len(value) >= _SHORTEST and value in text and _SECRET_NAME.search(name):
            text = text.replace(value, HIDDEN)
    for value in _SECRET_FLAG.findall("\0".join(sys.argv)):
        if len(value) >= _SHORTEST:
            text = text.replace(value, HIDDEN)
    return _URL_PASSWORD.sub(HIDDEN, text)


def _is_secret(name: str, value: str) -> bool:
    return _SECRET_NAME.search(name) is not None and not (value.isdigit() and len(value) < _SHORTEST)

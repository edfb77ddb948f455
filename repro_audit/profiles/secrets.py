"""Keeps secrets out of captures, baselines, reports and emitted scripts.

A secret is recognised by its name (`--db.password`, `HF_TOKEN`, `?sig=`), by its place in a URL, or by the format that
its issuer gives it (`hf_...`). A value that was recognised once is then hidden wherever else it occurs.

Hiding must not make two results look the same. A printed value that is suspect only because of its label, as in
"signature: 9xK2mQ7w", may be a result. It becomes `<hidden:TAG>`, with 16 bits of its hash: enough to see it change,
and too few to find it from.
"""

import copy
import functools
import hashlib
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any
from urllib.parse import quote, unquote

from repro_audit.profiles.settings import Settings
from repro_audit.protocol.manifest import Target

HIDDEN = "<hidden>"
# Hiding a shorter value wherever it occurs, such as the password "test", would garble other text.
_SHORTEST = 8


class _Suspicion(IntEnum):
    """What a name says about its value."""

    NONE = 0
    # As --foo-key: the value is secret if it looks random.
    POSSIBLE = 1
    # As --foo-token: it is secret unless it is short.
    LIKELY = 2
    # As --password.
    CERTAIN = 3


# Each of these patterns is matched against a name's words, in lower case and joined by spaces.
_ISSUERS = (
    "api|access|secret|private|priv|auth|oauth|bearer|refresh|session|signing|encryption|master|license|account|app|"
    "client|service|ssh|hf|hub|huggingface|wandb|comet|neptune|mlflow|openai|anthropic|aws|azure|github|gitlab|slack"
)
_CERTAIN_NAME = re.compile(
    rf"passw(or)?d|pass ?(phrase|code)|secret(?!ar)|credential|\b(creds?|passw|authorization|bearer|dsn)\b|"
    rf"\b({_ISSUERS}) ?(key|token)\b|api ?key|\b(db|user|admin|smtp|proxy) ?(pass|pwd?)\b|^(token|pass|pwd?|pat)$"
)
_LIKELY_NAME = re.compile(r"token\b|\b(pat|pwd?|cookie|webhook)\b")
_POSSIBLE_NAME = re.compile(r"keys?\b|\b(tokens|auth|pass|sig|signature|jwt|sas|login|otp|tok|pin)\b|^(k|p|t|code)$")
_HARMLESS_NAME = re.compile(
    r"\b(eos|bos|pad|unk|sep|cls|mask|stop|start|end|special|placeholder|per|max|min|next|first|last) tokens?$|"
    r"\b(sort|group|label|text|metric|join|index|primary|partition|cache|input|output|prng|rng|public) keys?$|"
    r" (file|path|dir|sock|name|ids?|type|len|length|size|count|limit|budget|dim|rate|prob|env|var)$"
)
_SWITCH_NAME = re.compile(r"(no|use|skip|with|without|enable|disable|require) ")
_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

# Booleans, ordinary numbers and a tokenizer's special tokens are never secret.
_PLAIN_VALUE = re.compile(
    r"|true|false|yes|no|on|off|none|null|[-+]?(\d{1,7}|\d*\.\d+|\d+\.)(e[-+]?\d+)?%?|<.*>|\[[A-Z]+\]", re.I
)
_FILE_NAME = re.compile(r"[^:]*\.[a-z][a-z0-9]{1,10}")
_ORDINARY_WORD = re.compile(r".{0,7}|\d{8}|([a-z]{1,15}|[A-Z]{1,15}|[a-z]*([A-Z][a-z]{2,})+)(\d{1,3}[a-z]?)?")
_ISSUED = re.compile(
    r"(?<![A-Za-z0-9])(?:(?:hf|gh[pousr]|gsk|r8|npm|[sr]k_live)_[A-Za-z0-9]{20,}|github_pat_\w{20,}|"
    r"(?:sk|glpat|xox[abprs]|pypi)-(?=[\w-]{0,200}[A-Z0-9]{2})[\w-]{20,}|A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{35}|"
    r"eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]*)|(?<=hooks\.slack\.com/services/)[\w/]+|(?<=[Bb]earer )[\w.~+/=-]{16,}|"
    r"(?<=/api/webhooks/)\d+/[\w-]+|(?<=/bot)\d{6,}:[\w-]{30,}|"
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[\w+/=\s\\]*-----END [A-Z ]*-----)?"
)
_URL_LOGIN = re.compile(r"(?:(https?)|\w)://([^/\s\"'?#]+|[^/\s:@]+:(?!\d+/)[^\s@]{1,200})@")
# NAME=, "NAME": or --NAME and a space. The last may be inside a printed list of arguments.
_LABEL = re.compile(r"""(?<![\w.-])(?:([\w.-]++)\\?["'\]]{0,2} *[=:] *|(--[\w.-]++)["']?,? +(?!-))""")
_VALUE = re.compile(r"""\\?"([^"\\\n]*)|'([^'\n]*)|(?:(?i:bearer|basic|token) +)?([^\s"',;&(){}\[\]]+)""")
# A label in a sentence, a table or a repr: `API key is X`, `| password | X |`, `api_keys=['X']`. Its value is taken
# for a secret only if it is a long mix of letters and digits.
_LOOSE_LABEL = re.compile(
    r"""(?<![\w.-])([\w.-]++)(?=(?: is| was)?[ \t|,:=>'"\[-]{1,60}+(?:b['"]|\w{1,20}\(['"])?"""
    r"([\w+/=.!@#$%^*~-]{10,500}+))"
)
# A value joined to a short flag, as in `mysql -pSECRET`.
_JOINED = re.compile(r"""(?<![^\s"'])-([kptu])(?:"([^"\n]+)|'([^'\n]+)|([^\s"']+))""")
# What follows the first letter of a long flag with one dash, such as -pretrained, or a mapping of ports.
_REST_OF_FLAG = re.compile(r"[a-z_.-]*(=.*)?|[\d:.,/]+")
_MYSQL = re.compile(r"\b(mysql|mariadb|sshpass)")
# Text with none of these cannot match the patterns above, and is passed over quickly.
_CLUES = (
    *("pass", "pw", "secret", "cred", "token", "key", "auth", "bearer", "dsn", "pat", "cookie", "hook", "sig", "jwt"),
    *("sas", "login", "otp", "://", "hf_", "gh", "sk_", "r8_", "npm_", "_live", "sk-", "xox", "pypi-", "kia", "sia"),
    *("aiza", "eyj", "-k", "-p", "-t", "-u"),
)


class Scrubber:
    """Hides the secrets of one run: those in its arguments, launcher and settings, and in this process's own."""

    def __init__(self, args: Sequence[str] = (), settings: Settings | None = None, launcher: str = "") -> None:
        given = [(key[4:], str(value)) for key, value in (settings or {}).items() if key.startswith("env.")]
        found = {secret for name, value in (*os.environ.items(), *given) for secret in _in_variable(name, value)}
        for words in (sys.argv[1:], args, [launcher]):
            found |= {word[start:stop] for word, spans in _in_arguments(words) for start, stop in spans}
        found |= {part for secret in found for part in (secret.partition(":")[2], *secret.splitlines())}
        self._known = found
        spellings = {form for secret in found if _is_distinctive(secret) for form in _spellings(secret)}
        self._values = sorted(spellings, key=len, reverse=True)

    def text(self, text: str) -> str:
        """A line or a whole message, such as printed output or an error."""
        text = self._without_known(text)
        if not _has_clue(text):
            return text
        spans = [(*span, HIDDEN) for span in _credentials_in(text)]
        for start, stop in _labelled_in(text, printed=True):
            value = text[start:stop]
            is_credential = value in self._known or HIDDEN in value or any(_credentials_in(value))
            spans.append((start, stop, HIDDEN if is_credential else _tagged(value)))
        return _replaced(text, spans)

    def entries(self, entries: Mapping[str, str]) -> dict[str, str]:
        """A run's results that are text. Each name is taken as its text's label."""
        shown = {}
        for name, text in entries.items():
            label = f"{name.rpartition('.')[2]}: "
            line = self.text(label + text)
            shown[name] = line.removeprefix(label) if line.startswith(label) else self.text(text)
        return shown

    def arguments(self, words: Sequence[str]) -> tuple[str, ...]:
        return tuple(self._without_known(_hidden(word, spans)) for word, spans in _in_arguments(words))

    def value(self, name: str, value: Any) -> Any:
        """A named Python value, with the secrets hidden in the strings of its dicts, lists and tuples."""
        if isinstance(value, str):
            return HIDDEN if is_secret(name, value) else self.arguments([value])[0]
        if isinstance(value, Mapping):
            return {key: self.value(str(key), member) for key, member in value.items()}
        if type(value) in (list, tuple):
            return type(value)(self.value(name, member) for member in value)
        return value

    def _without_known(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, HIDDEN)
        return text


def is_secret(name: str, value: str) -> bool:
    """Whether a flag, a key or a Python variable of this name holds a secret."""
    return _holds_secret(_suspicion(name), value)


def scrubbed(text: str, settings: Settings | None = None) -> str:
    """One text without its secrets. For many texts, or to cover a run's arguments, make a Scrubber."""
    return Scrubber(settings=settings).text(text)


def shown_settings(settings: Settings) -> Settings:
    """`settings` as they may be stored and printed."""
    if not (variables := {key: str(value) for key, value in settings.items() if key.startswith("env.")}):
        return dict(settings)
    scrubber = Scrubber(settings=settings)
    return settings | {
        key: HIDDEN if _is_secret_variable(key[4:], value) else scrubber.arguments([value])[0]
        for key, value in variables.items()
    }


def shown_target(target: Target, settings: Settings) -> Target:
    """`target` as it may be stored and printed."""
    words = [os.fsencode(word).decode(errors="replace") for word in target.args]
    scrubber = Scrubber(words, settings)
    return copy.replace(target, args=scrubber.arguments(words), params=scrubber.value("", target.params))


def without_secrets(settings: Settings) -> Settings:
    """`settings` as they may be written out to be used again. A secret has to come from the environment then."""
    return {key: value for key, value in shown_settings(settings).items() if HIDDEN not in str(value)}


@functools.lru_cache(maxsize=4096)
def _suspicion(name: str) -> _Suspicion:
    # The shell's PWD and OLDPWD are folders.
    words = "" if name in ("PWD", "OLDPWD") else " ".join(_NAME_WORD.findall(name)).lower()
    if _HARMLESS_NAME.search(words):
        return _Suspicion.NONE
    patterns = _POSSIBLE_NAME, _LIKELY_NAME, _CERTAIN_NAME
    level = max((level for level, pattern in enumerate(patterns, 1) if pattern.search(words)), default=0)
    # The word after a switch such as --use-auth-token is often an unrelated argument.
    return _Suspicion(min(level, _Suspicion.POSSIBLE) if _SWITCH_NAME.match(words) else level)


def _holds_secret(suspicion: _Suspicion, value: str) -> bool:
    if not suspicion or _PLAIN_VALUE.fullmatch(value):
        return False
    if suspicion is _Suspicion.POSSIBLE:
        return _looks_random(value)
    return suspicion is _Suspicion.CERTAIN or len(value) >= _SHORTEST


def _looks_random(value: str) -> bool:
    """True of "hunter2hunter2" and of a UUID, and false of "top1_accuracy", "BatchNorm2d" and "runs/8f3a9c2e1.pt"."""
    if not value.isascii() or " " in value or _FILE_NAME.fullmatch(value):
        return False
    return not all(_ORDINARY_WORD.fullmatch(part[:200]) for part in re.split(r"[-_./:,=]", value))


def _is_generated(word: str) -> bool:
    """Whether an argument is a long random mix of both cases and digits, which a name or a commit hash is not."""
    if not re.fullmatch(r"[\w+=-]{16,512}", word, re.ASCII):
        return False
    jumps = re.findall(r"[a-z][A-Z][a-z]?[A-Z0-9]|\d[A-Z][a-z]?[A-Z0-9]", word)
    return bool(re.search(r"\d", word)) and len(jumps) > (1 if len(word) >= 24 else 2)


def _is_secret_variable(name: str, value: str) -> bool:
    """Variables such as FOO_KEY hold credentials far more often than flags such as --foo-key do."""
    return len(name) > 1 and _holds_secret(_Suspicion.CERTAIN if _suspicion(name) else _Suspicion.NONE, value)


def _is_distinctive(secret: str) -> bool:
    mixed = len(secret) >= 6 and re.search(r"\d", secret) and re.search(r"[A-Za-z]", secret)
    return bool(len(secret) >= _SHORTEST or mixed) and secret not in HIDDEN and not _PLAIN_VALUE.fullmatch(secret)


def _spellings(secret: str) -> set[str]:
    """A secret as it is, and as a URL or `repr` writes it."""
    return {secret, unquote(secret), quote(secret, safe="", errors="replace"), repr(secret)[1:-1]}


@functools.lru_cache(maxsize=4096)
def _in_variable(name: str, value: str) -> tuple[str, ...]:
    if _is_secret_variable(name, value):
        return (value,)
    return tuple(value[start:stop] for start, stop in _in_text(value, printed=True))


def _in_arguments(words: Sequence[str]) -> Iterator[tuple[str, list[tuple[int, int]]]]:
    """Each word of a command line, with the spans of the secrets in it."""
    takes_password = any(map(_MYSQL.search, words))
    for before, word in zip(("", *words), words, strict=False):
        flag = before if re.fullmatch(r"--?[\w.-]+", before) else ""
        # Configuration libraries also take overrides as pairs of words: DB.PASSWORD hunter2.
        suspicion = _suspicion(flag) if flag else min(_suspicion(before), _Suspicion.POSSIBLE)
        if word.startswith("--") or (not flag and not re.fullmatch(r"[\w.]+", before)):
            suspicion = _Suspicion.NONE
        elif word.startswith("-"):
            suspicion = min(suspicion, _Suspicion.POSSIBLE)
        spans = list(_in_text(word, printed=False))
        assigned = re.fullmatch(r"([-+~\w.]+)=(.*)", word, re.DOTALL)
        if _holds_secret(suspicion, word) or _is_generated(word if not assigned or not assigned[2].strip("=") else ""):
            spans.append((0, len(word)))
        elif assigned and (is_secret(*assigned.groups()) or _is_generated(assigned[2])):
            spans.append(assigned.span(2))
        elif login := re.match(r"[\w.-]+:([^\s@]+)@(?:tcp|unix)\(", word):
            spans.append(login.span(1))
        elif flag in ("-u", "--user", "--proxy-user", "--auth", "--login") and ":" in word:
            spans.append((word.index(":") + 1, len(word)))
        elif word.startswith("-p") and _is_joined_secret("p", word[2:], takes_password):
            spans.append((2, len(word)))
        yield word, spans


def _in_text(text: str, *, printed: bool) -> Iterator[tuple[int, int]]:
    """The spans of secrets."""
    if _has_clue(text):
        yield from _credentials_in(text)
        yield from _labelled_in(text, printed=printed)


def _has_clue(text: str) -> bool:
    lower = text.lower()
    return any(clue in lower for clue in _CLUES)


def _credentials_in(text: str) -> Iterator[tuple[int, int]]:
    """The spans that are secret by their own format, or by their place in a URL."""
    yield from (match.span() for match in _ISSUED.finditer(text))
    for url in _URL_LOGIN.finditer(text):
        # Over HTTP a lone user name is usually a token. In ssh://git@host it is not.
        if url[1] or ":" in url[2] or _looks_random(url[2]):
            yield url.span(2)


def _labelled_in(text: str, *, printed: bool) -> Iterator[tuple[int, int]]:
    """The spans that are secret by their labels. Printed text needs more evidence: "token: the" is a result."""
    yield from _loosely_labelled_in(text)
    yield from _joined_in(text)
    done = 0
    for label in _LABEL.finditer(text):
        name = label[1] or label[2]
        suspicion = _suspicion(name[-200:]) if len(name) > 1 and label.start() >= done else _Suspicion.NONE
        # Only the start of a value is judged, so that a long run of labels takes linear time.
        if not suspicion or not (start := _VALUE.match(text, label.end(), label.end() + 100)):
            continue
        in_query = text[label.start() - 1 : label.start()] in ("?", "&")
        everyday = suspicion is _Suspicion.LIKELY or name.lower() in ("token", "pass", "pat", "pwd")
        if printed and everyday and not in_query:
            suspicion = _Suspicion.POSSIBLE
        value = start[start.lastindex or 0]
        # A long number after "key:" or "signature:" may be a checksum of the results.
        is_result = printed and suspicion is _Suspicion.POSSIBLE and value.isdigit()
        if _holds_secret(suspicion, value) and not is_result:
            whole = _VALUE.match(text, label.end()) or start
            done = whole.end()
            yield whole.span(whole.lastindex or 0)


def _loosely_labelled_in(text: str) -> Iterator[tuple[int, int]]:
    for label in _LOOSE_LABEL.finditer(text):
        name, value = label[1][-200:], label[2].rstrip(".")
        is_mixed = re.search(r"[A-Za-z]\d+[A-Za-z]", value) and "/" not in value[:2] and "=" not in value.rstrip("=")
        if is_mixed and len(name) > 1 and _holds_secret(min(_suspicion(name), _Suspicion.POSSIBLE), value):
            yield label.start(2), label.start(2) + len(value)


def _joined_in(text: str) -> Iterator[tuple[int, int]]:
    takes_password = bool(_MYSQL.search(text))
    for joined in _JOINED.finditer(text):
        flag, value, (start, stop) = joined[1], joined[joined.lastindex or 0], joined.span(joined.lastindex or 0)
        if flag == "u" and ":" in value:
            yield start + value.index(":") + 1, stop
        elif _is_joined_secret(flag, value, takes_password):
            yield start, stop


def _is_joined_secret(flag: str, value: str, takes_password: bool) -> bool:
    """`takes_password` says that the command is one whose -p is known to be a password."""
    if flag == "p" and takes_password:
        return bool(value) and not value.startswith("<hidden")
    if _REST_OF_FLAG.fullmatch(value):
        return False
    # Few other options are written as -pVALUE with a value that is neither a number nor a path.
    is_password = flag == "p" and _is_distinctive(value) and "/" not in value and not _FILE_NAME.fullmatch(value)
    return is_password or is_secret(flag, value)


def _tagged(value: str) -> str:
    # In letters, so that the tag is not read as a printed number.
    digits = hashlib.sha256(value.encode(errors="replace")).hexdigest()[:4]
    return f"<hidden:{digits.translate(str.maketrans('0123456789', 'ghjkmnpqrs'))}>"


def _hidden(text: str, spans: list[tuple[int, int]]) -> str:
    return _replaced(text, [(*span, HIDDEN) for span in spans])


def _replaced(text: str, spans: list[tuple[int, int, str]]) -> str:
    parts, done = [], 0
    for start, stop, shown in sorted(spans, key=lambda span: (span[0], -span[1], span[2] != HIDDEN)):
        if start >= done:
            parts += [text[done:start], shown]
        done = max(done, stop)
    return "".join([*parts, text[done:]])

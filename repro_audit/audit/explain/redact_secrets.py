"""Takes secrets out of the source and the data of an emitted script."""

import ast
import pickle
import pickletools

from repro_audit.profiles.secrets import HIDDEN, Scrubber

_TEXT = ("SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8")
_BYTES = ("SHORT_BINBYTES", "BINBYTES")
# Longer bytes are an array's data.
_LONGEST_SECRET = 8192


def scrub_source(source: str, scrubber: Scrubber) -> str:
    """Hide the string literals that are secrets. A keyword or a dict key gives a literal its name."""
    tree = ast.parse(source)
    names: dict[ast.AST, str] = {}
    changed = False
    for node in ast.walk(tree):
        match node:
            case ast.keyword(arg=str(name), value=value):
                names[value] = name
            case ast.Dict(keys=keys, values=values):
                names |= {value: ast.unparse(key) for key, value in zip(keys, values, strict=True) if key}
            case ast.Constant(value=str(text)) if (shown := scrubber.value(names.get(node, ""), text)) != text:
                node.value, changed = shown, True
    return f"{ast.unparse(tree)}\n" if changed else source


def scrub_pickle(data: bytes, scrubber: Scrubber) -> bytes:
    """Hide the strings that are secrets, in objects of any class, by rewriting the pickle's instructions.

    A string that comes right after another is judged by that name, as a dict's value or an object's attribute is.
    """
    instructions = list(pickletools.genops(data))
    ends = [start for _, _, start in instructions[1:]] + [len(data)]
    parts: list[bytes] = []
    # For each memoised object, its text if it is a string.
    memo: list[str] = []
    name = ""
    for (opcode, argument, start), end in zip(instructions, ends, strict=True):
        # Frames state their length, which may change, and a pickle needs none.
        if opcode.name == "FRAME":
            continue
        part = data[start:end]
        if opcode.name in _TEXT and isinstance(argument, str):
            if (shown := scrubber.value(name, argument)) != argument:
                part = _instruction(pickle.BINUNICODE, shown.encode(errors="surrogatepass"))
            name = argument if shown == argument else ""
        elif opcode.name == "MEMOIZE":
            memo.append(name)
        elif opcode.name in ("BINGET", "LONG_BINGET") and isinstance(argument, int):
            name = memo[argument]
        else:
            short = opcode.name in _BYTES and isinstance(argument, bytes) and len(argument) <= _LONGEST_SECRET
            text = argument.decode("latin-1") if short and isinstance(argument, bytes) else ""
            if text.isascii() and text.isprintable() and scrubber.value(name, text) != text:
                part = _instruction(pickle.BINBYTES, HIDDEN.encode())
            name = ""
        parts.append(part)
    return b"".join(parts)


def _instruction(opcode: bytes, payload: bytes) -> bytes:
    return opcode + len(payload).to_bytes(4, "little") + payload

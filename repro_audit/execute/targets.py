"""Turns a target as the user wrote it into what a worker runs, and refuses what cannot work before anything starts."""

from collections.abc import Mapping, Sequence
from copy import replace
from pathlib import Path

from repro_audit.errors import AuditError
from repro_audit.protocol.manifest import Target
from repro_audit.registry import MODEL_KINDS, framework_named, model_framework
from repro_audit.storage.reading.options import ReadOptions

# The kinds of target that each option is for, and how to say so.
_FOR = {
    "args": (("script", "function", "exec"), "arguments after -- are for a script, or for --exec"),
    "inputs": (("function", "model"), "--input is for a function or a model file"),
    "dims": (("model",), "--dim is for a model file"),
    "collect": (("script", "function", "exec"), "--collect is for a script, a function or --exec"),
    "keep": (("script", "function", "exec"), "--keep is for a script, a function or --exec"),
    "leave_out": (("script", "function", "exec"), "--leave-out is for a script, a function or --exec"),
    "frameworks": (("suite",), "--framework is for the op suite, which runs when there is no TARGET"),
    "ops": (("suite",), "--ops is for the op suite, which runs when there is no TARGET"),
}


def build_target(
    text: str | None,
    *,
    program: bool = False,
    args: Sequence[str] = (),
    inputs: Mapping[str, str] = {},
    dims: Mapping[str, int] = {},
    collect: Sequence[str] = (),
    keep: Sequence[str] = (),
    leave_out: Sequence[str] = (),
    frameworks: Sequence[str] = (),
    ops: Sequence[str] = (),
    read: ReadOptions = ReadOptions(),  # noqa: B008
) -> Target:
    """With `program`, `args` is the whole command line. With neither it nor `text`, the target is the op suite."""
    if program and not args:
        raise AuditError("--exec needs a program: --exec -- PROGRAM ARGS")
    target = replace(
        Target("exec") if program else _located(text),
        args=tuple(args),
        inputs=dict(inputs),
        dims=dict(dims),
        collect=tuple(collect),
        keep=tuple(keep),
        leave_out=tuple(leave_out),
        frameworks=tuple(dict.fromkeys(map(framework_named, frameworks))),
        ops=tuple(ops),
        dtype=read.dtype.name if read.dtype else "",
        shape=read.shape,
        byte_order=read.byte_order,
    )
    for field, (kinds, message) in _FOR.items():
        if getattr(target, field) and target.kind not in kinds:
            raise AuditError(f"{message}.")
    if read != ReadOptions() and not (inputs or collect):
        raise AuditError("--dtype, --shape and --byte-order describe the files of --input and --collect.")
    return target


def _located(text: str | None) -> Target:
    """The kind and the location of a target, as a user writes it. None is the op suite."""
    if text is None:
        return Target("suite")
    path, colon, function = text.rpartition(":")
    if colon and not Path(text).exists():
        if path.endswith(".py") and not Path(path).is_file():
            raise AuditError(f"there is no file {path}.")
        dotted = (function,) if path.endswith(".py") else (path, function)
        if not all(part.isidentifier() for name in dotted for part in name.split(".")):
            raise AuditError(f"{text!r} is not a target. Write FILE.py:FUNCTION or module:FUNCTION.")
        return Target("function", path, function)
    if not Path(text).exists():
        raise AuditError(f"there is no file {text}.")
    if model_framework(Path(text)):
        return Target("model", text)
    if text.endswith(".py") and Path(text).is_file():
        return Target("script", text)
    raise AuditError(
        f"{text} is not something to run.\n"
        f"A target is FILE.py, FILE.py:FUNC, module:FUNC, or a model: {', '.join(MODEL_KINDS)}.\n"
        "For any other program, use --exec -- PROGRAM ARGS."
    )

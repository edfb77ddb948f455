"""`repro_audit.diff` and `repro_audit.assert_close`: the `diff` command for Python values and paths."""

import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NoReturn, TypedDict, Unpack

import msgspec
import numpy as np

from repro_audit.audit.diff import DiffResult, detail_for, diff_bundles, open_sides
from repro_audit.compare.named_tensors import bundles_agree
from repro_audit.compare.quick import plainly_agree
from repro_audit.compare.tolerance import EXACT, NO_RULES, Rules, Tolerance
from repro_audit.errors import AuditError, suggest
from repro_audit.floats.formats import dtype_named
from repro_audit.floats.fpu import keep_subnormals
from repro_audit.report import json, terminal
from repro_audit.report.views import diff as view
from repro_audit.storage.readers import ReadOptions, open_bundle
from repro_audit.storage.reading.base import flatten
from repro_audit.storage.reading.comments import compare_comments
from repro_audit.storage.reading.options import parse_shape
from repro_audit.storage.tensor import Bundle
from repro_audit.storage.values import BARE_NAME, as_tensor, bundle_of

REPORT_WIDTH = 100
_PLAIN_OPTIONS = frozenset(("max_ulp", "atol", "rtol"))


class Options(TypedDict, total=False):
    """The command's flags, by the same names."""

    max_ulp: int | None
    atol: float | None
    rtol: float | None
    max_scale_ulp: float | None
    int_tol: int | None
    allow_cast: bool
    allow_rounding: bool
    # A TOML file, or the table that one would hold.
    tolerances: str | os.PathLike[str] | Mapping[str, Any] | None
    only: str | Iterable[str]
    ignore: str | Iterable[str]
    rename: Mapping[str, str]
    # A name, or a NumPy, torch or TensorFlow dtype.
    dtype: object
    shape: int | Sequence[int] | None
    byte_order: Literal["little", "big"]
    all_rows: bool


class Diff(DiffResult, kw_only=True):
    """What `diff` found. As a string, it is the report."""

    all_rows: bool = False

    def __str__(self) -> str:
        with keep_subnormals():
            return terminal.render(view.document(self, self.all_rows), REPORT_WIDTH)

    def __repr__(self) -> str:
        return f"<Diff {view.headline(self)}>"

    def __bool__(self) -> NoReturn:
        raise TypeError("a Diff is neither true nor false. Use .passed or .verdict.")

    def to_dict(self) -> dict[str, Any]:
        """The fields that `--json` writes."""
        with keep_subnormals():
            fields: dict[str, Any] = json.strict({"schema": json.SCHEMA, "command": "diff", **view.data(self)})
        return fields


def diff(a: object, b: object, *more: object, **options: Unpack[Options]) -> Diff:
    """Compare `b`, and any more, with the reference `a`.

    Each is a path (a file, FILE:NAME, a folder or a capture), or a NumPy, torch or TensorFlow tensor, a scalar, or any
    nest of them. Trouble, such as an unreadable file or nothing to compare, raises AuditError.
    """
    with _auditing():
        return _diff(*_prepared((a, b, *more), options), options)


def assert_close(a: object, b: object, **options: Unpack[Options]) -> None:
    """Raise AssertionError, with the report, unless `b` matches the reference `a`. The arguments are as for `diff`."""
    __tracebackhide__ = True  # pytest leaves this frame out of its report.
    if _plainly_close(a, b, options):
        return
    with _auditing():
        bundles, rules = _prepared((a, b), options)
        if bundles_agree(bundles[0], bundles[1], rules):
            return
        result = _diff(bundles, rules, options)
    if not result.passed:
        raise AssertionError(str(result))


def _plainly_close(a: Any, b: Any, options: Options) -> bool:
    """Most calls compare two arrays under a plain tolerance, and pass. That needs no names, bundles or report."""
    if (
        type(a) is not type(b)
        or not options.keys() <= _PLAIN_OPTIONS
        or not {*map(type, options.values())} <= {int, float}
    ):
        return False
    if type(a) is not np.ndarray:
        # The frameworks' tensors have this method. Subclasses of ndarray may hold more than their values.
        is_tensor = hasattr(a, "__dlpack__") and not isinstance(a, np.ndarray)
        a, b = (as_tensor(a), as_tensor(b)) if is_tensor else (None, None)
        if a is None or b is None or a.dtype != b.dtype:
            return False
        a, b = a.load(), b.load()
    limits: Mapping[str, Any] = options
    return plainly_agree(a, b, _plain_tolerance(**limits))


@functools.lru_cache(maxsize=64, typed=True)
def _plain_tolerance(**limits: Any) -> Tolerance:
    return EXACT.with_keys(limits, "diff")


@contextmanager
def _auditing() -> Iterator[None]:
    try:
        with keep_subnormals():
            yield
    except OSError as error:
        raise AuditError(f"{error.filename}: {error.strerror}." if error.filename else str(error)) from error


def _prepared(sides: Sequence[object], options: Options) -> tuple[list[Bundle], Rules]:
    for key in options:
        if key not in Options.__annotations__:
            raise TypeError(f"unknown option {key!r}. {suggest(key, Options.__annotations__)}")
    rules = _rules(options) if options else NO_RULES
    return _bundles(sides, _read_options(options), rules), rules


def _diff(bundles: list[Bundle], rules: Rules, options: Options) -> Diff:
    everything = options.get("all_rows", False)
    detail = detail_for(bundles, rules, everything=everything, html=False)
    result = diff_bundles(bundles, rules, detail, allow_rounding=options.get("allow_rounding", False))
    return Diff(**msgspec.structs.asdict(result), all_rows=everything)


def _rules(options: Options) -> Rules:
    given = {key: value for key, value in options.items() if key in Tolerance.__struct_fields__}
    # NumPy and torch scalars become Python numbers.
    numbers = {key: value.item() if hasattr(value, "item") else value for key, value in given.items()}
    flags = EXACT.with_keys(numbers, "diff")
    if not (source := options.get("tolerances")):
        rules = Rules(flags)
    elif isinstance(source, Mapping):
        rules = Rules.from_dict(source, "tolerances", flags)
    else:
        rules = Rules.from_file(Path(source), flags)
    globs = options.get("only") or (), options.get("ignore") or ()
    only, ignore = ([glob] if isinstance(glob, str) else glob for glob in globs)
    return rules.naming(only, ignore, (options.get("rename") or {}).items())


def _read_options(options: Options) -> ReadOptions:
    dtype, shape, byte_order = options.get("dtype"), options.get("shape"), options.get("byte_order", "little")
    if byte_order not in ("little", "big"):
        raise AuditError(f"byte_order must be 'little' or 'big', not {byte_order!r}.")
    return ReadOptions(
        None if dtype is None else dtype_named(_dtype_name(dtype)),
        None if shape is None else parse_shape(str(np.ravel(shape).tolist())),
        byte_order,
    )


def _dtype_name(dtype: object) -> str:
    return str(getattr(dtype, "name", getattr(dtype, "__name__", dtype))).rpartition(".")[2]


def _bundles(sides: Sequence[object], read: ReadOptions, rules: Rules) -> list[Bundle]:
    """A list of numbers is one tensor if every other side is one too. Else it is a nest, as it is in a capture."""
    arrays = [_array_of(side) if isinstance(side, list) else side for side in sides]
    if any(array is not side for array, side in zip(arrays, sides, strict=True)):
        bundles = _opened(arrays, read, rules)
        if all(bundle.bare for bundle in bundles):
            return bundles
    return _opened(sides, read, rules)


def _array_of(members: list[object]) -> object:
    """The array that holds exactly these Python numbers, or else the list."""
    shape, numbers = flatten(members)
    kinds = set(map(type, numbers))
    if not kinds or not kinds <= {bool, int, float}:
        return members
    array = np.array(numbers)
    exact = kinds == {float} or all(
        kept == number or number != number for kept, number in zip(array.tolist(), numbers, strict=True)
    )
    return array.reshape(shape) if exact and array.dtype != object else members


def _opened(sides: Sequence[object], read: ReadOptions, rules: Rules) -> list[Bundle]:
    paths = {place: os.fspath(side) for place, side in enumerate(sides) if isinstance(side, str | os.PathLike)}
    values = {place: _bundle(side, place) for place, side in enumerate(sides) if place not in paths}
    if not values:
        return open_sides(list(paths.values()), read, rules)
    like = next(iter(values.values()))
    bundles = [values.get(place) or open_bundle(paths[place], read, like) for place in range(len(sides))]
    compare_comments(bundles)
    return bundles


def _bundle(value: object, place: int) -> Bundle:
    bundle = bundle_of(value, "AB"[place] if place < 2 else f"argument {place + 1}")
    bundle.bare = list(bundle.tensors) == [BARE_NAME] and not isinstance(value, Mapping)
    return bundle

"""Says what a function is to the shadows: an op, a way in or out for values, or code that they cannot follow."""

from __future__ import annotations

import enum
import functools
import inspect
import re
import sys
from collections.abc import Callable
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from repro_audit.frameworks.numpy.shadow.object_shadows import per_class
from repro_audit.protocol.shadow import Kind
from repro_audit.worker.user_code import is_users

# A call of these is repeated on shadows. They compute in float64 if they are given float64.
LIBRARIES = frozenset({"numpy", "scipy", "sklearn", "pandas", "polars", "ml_dtypes", "einops", "opt_einsum"})


class Route(enum.Enum):
    # The user's own code, or a function that only passes objects on.
    PASS = enum.auto()
    OP = enum.auto()
    # An op of Python's own, such as `math.sqrt`. On plain numbers it is only arithmetic on constants.
    PYTHON_OP = enum.auto()
    # It iterates over its arguments.
    ITERATE = enum.auto()
    SUM = enum.auto()
    DRAW = enum.auto()
    COPY = enum.auto()
    # It takes something from its first argument, or stores something in it.
    MEMBER = enum.auto()
    # It reads a file, and so must not be repeated.
    READ = enum.auto()
    # It prints its arguments, or writes them to a file.
    WRITE = enum.auto()
    # It compares its arguments, and only passes them on.
    COMPARE = enum.auto()
    # Any other library's code.
    FOREIGN = enum.auto()


class Callee(NamedTuple):
    route: Route
    # Such as "numpy.sum", for the function and for the method.
    op: str = ""
    name: str = ""
    kind: Kind = Kind.COMPUTE
    # The names of the positional parameters, and the defaults. A method's object is the first, `self`.
    parameters: tuple[str, ...] = ()
    defaults: tuple[tuple[str, Any], ...] = ()


PASSED = Callee(Route.PASS)
_FOREIGN = Callee(Route.FOREIGN, "a call")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_MOVES = _words(
    "getitem getattr next reshape ravel flatten transpose swapaxes moveaxis squeeze expand_dims view concatenate stack"
    " hstack vstack dstack column_stack split array_split take take_along_axis roll flip fliplr flipud tile repeat"
    " diagonal broadcast_to atleast_1d atleast_2d sliding_window_view as_strided fftshift ifftshift head tail"
)
_COPIES = _words(
    "astype copy deepcopy clone array asarray asanyarray ascontiguousarray asfortranarray item tolist to_list to_numpy"
    " float complex float16 float32 float64 bfloat16 complex64 complex128 cast"
)
_READS = re.compile(
    r"(read|load|fetch|scan|open)(_.*)?|(mm|im|wav)read|load(txt|mat|arff)|genfromtxt|from(file|regex|buffer|string)|memmap"
)
_WRITES = re.compile(
    r"(save|dump|write|sink|export).*|.*write|tofile|tobytes|array(2string|_repr|_str)|format_float_.*|info|glimpse|show|to_"
    r"(csv|json|parquet|pickle|excel|feather|hdf|sql|stata|orc|xml|html|latex|markdown|string|clipboard)"
)
_FILES = ("Writer", "Store", "File", "Reader")
# Settings, plots and checks, which give no numbers.
_NO_NUMBERS = re.compile(
    r"(set|get|reset)_?(err|errcall|printoptions|option|config|bufsize|state)|(printoptions|errstate|.*_context)"
    r"|plot.*|.*plot|hist|assert_.*|seed|default_rng|spawn|finfo|iinfo|dtype|result_type|issubdtype|close"
    r"|flush|nditer|ndindex|shape|ndim|size|isscalar|shares_memory|may_share_memory|Config"
)
_NO_NUMBERS_MODULES = re.compile(r"numpy\.(testing|ctypeslib|typing)|pandas\.(_testing|plotting|api\.types)|.*\._plot")
_BUILTINS = {
    **dict.fromkeys(_words("abs round pow divmod float int complex bool"), Route.PYTHON_OP),
    **dict.fromkeys(_words("zip enumerate list tuple iter map filter min max sorted any all reversed"), Route.ITERATE),
    **dict.fromkeys(_words("print str repr format"), Route.WRITE),
    "sum": Route.SUM,
    **dict.fromkeys(_words("next getattr setattr"), Route.MEMBER),
}
_STANDARD_MODULES = {
    **dict.fromkeys(_words("math cmath statistics _operator"), Route.PYTHON_OP),
    "copy": Route.COPY,
    **dict.fromkeys(_words("heapq _heapq bisect _bisect"), Route.COMPARE),
    **dict.fromkeys(_words("itertools _functools"), Route.ITERATE),
    **dict.fromkeys(_words("random _random"), Route.DRAW),
    **dict.fromkeys(_words("logging json pprint csv _csv pickle _pickle _io pathlib string"), Route.WRITE),
    **dict.fromkeys(_words("multiprocessing concurrent _struct ctypes array decimal fractions"), Route.FOREIGN),
}
_METHODS = (MethodType, BuiltinMethodType, MethodWrapperType)
_REMEMBERED = 4096
_callees: dict[object, Callee] = {}


def receiver_of(function: Any) -> Any:
    """The object of a method, or a callable object itself. None for a plain function."""
    if isinstance(function, _METHODS):
        owner = function.__self__
        return None if isinstance(owner, ModuleType | type | np.ufunc) else owner
    is_function = isinstance(function, FunctionType | type | np.ufunc) or type(function) is type(np.sum)
    return None if is_function else function


def callee_of(function: Any, receiver: Any) -> Callee:
    if type(function) is FunctionType and is_users(function.__code__.co_filename):
        return PASSED
    key = function if receiver is None else (type(receiver), None if receiver is function else function.__name__)
    if (callee := _callees.get(key)) is None:
        if len(_callees) == _REMEMBERED:
            _callees.clear()
        callee = _callees[key] = _describe(function, receiver)
    return callee


@functools.cache
def operator_callee(name: str) -> Callee:
    """`name` is a function of the `operator` module, without the `i` of an in-place one."""
    shown = {"sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power", "neg": "negative"}
    parameters = {"pow": ("self", "exponent"), "getitem": ("self", "key"), "setitem": ("self", "key", "value")}
    kind = Kind.MOVE if name in _MOVES else Kind.COMPUTE
    op = shown.get(name, name.rstrip("_"))
    return Callee(Route.OP, op, name, kind, parameters.get(name, ("self", "other")))


@per_class
def is_own_class(kind: type) -> bool:
    return is_users(getattr(sys.modules.get(kind.__module__), "__file__", None) or "<unknown>")


def _describe(function: Any, receiver: Any) -> Callee:
    if type(function) is FunctionType:
        function = vars(function).get("emulated_ufunc", function)
    code = getattr(getattr(function, "__func__", None), "__code__", None)
    owner = type(receiver) if receiver is not None else getattr(function, "__self__", None)
    if (code and is_users(code.co_filename)) or (isinstance(function, type) and is_own_class(function)):
        return PASSED
    name = "__call__" if receiver is function else getattr(function, "__name__", "")
    if isinstance(function, np.ufunc) or isinstance(owner, np.ufunc):
        return _of_ufunc(function, owner)
    if isinstance(owner, type):
        module, title = owner.__module__, f"{owner.__name__}.{name}".removesuffix(".__call__")
    else:
        module, title = getattr(function, "__module__", None) or "", name
    library = module.partition(".")[0]
    route = _route(library, module, name, owner if isinstance(owner, type) else None)
    if route is Route.DRAW and isinstance(function, type):
        return PASSED
    if issubclass(type(receiver), np.ndarray | np.generic):
        title = name
    op = title if library in ("builtins", "__main__") else f"{library}.{title}"
    if route not in (Route.OP, Route.PYTHON_OP, Route.DRAW):
        return Callee(route, op, name)
    kind = Kind.MOVE if name in _MOVES else Kind.COPY if name in _COPIES else Kind.COMPUTE
    parameters, defaults = _signature(function)
    if receiver is not None:
        parameters = ("self", *parameters)
    return Callee(route, op, name, Kind.DRAW if route is Route.DRAW else kind, parameters, defaults)


def _route(library: str, module: str, name: str, owner: type | None) -> Route:
    if library == "repro_audit":
        return Route.PASS
    if library == "builtins" and owner is None:
        return _BUILTINS.get(name, Route.PASS)
    if library == "builtins":
        routes = {"format": Route.WRITE, "extend": Route.ITERATE, "sort": Route.ITERATE}
        return routes.get(name, Route.PASS)
    if library == "_operator" and owner:
        return Route.PASS
    if library in sys.stdlib_module_names:
        return _STANDARD_MODULES.get(library, Route.PASS)
    if library not in LIBRARIES:
        saves = library in ("joblib", "safetensors", "h5py", "yaml") and re.match("dump|save|create_dataset", name)
        return Route.WRITE if saves else Route.FOREIGN
    if _NO_NUMBERS.fullmatch(name) or _NO_NUMBERS_MODULES.match(module) or (owner and "Plot" in owner.__name__):
        return Route.PASS
    if module.startswith("numpy.random"):
        return Route.DRAW
    if _READS.fullmatch(name) or (module.startswith(("numpy.lib.npyio", "numpy.lib._npyio")) and owner):
        return Route.READ
    is_file = owner is not None and owner.__name__.endswith(_FILES)
    if _WRITES.fullmatch(name) or is_file:
        return Route.WRITE
    return Route.READ if name.endswith(_FILES) or module.startswith("scipy.io") else Route.OP


def _of_ufunc(function: Any, owner: Any) -> Callee:
    if isinstance(owner, np.ufunc):
        name = function.__name__
        parameters = {"at": ("self", "indices", "other"), "outer": ("self", "other")}.get(name, ("self", "axis"))
        return Callee(Route.OP, f"numpy.{owner.__name__}_{name}", name, Kind.COMPUTE, parameters)
    name = function.__name__
    # One that `frompyfunc` made would call the user's function again, unnoticed.
    if name.endswith("(vectorized)"):
        return _FOREIGN
    operands = ("self", "exponent" if "power" in name else "other", "third", "fourth")[: function.nin]
    library = "numpy" if hasattr(np, name) else "scipy"
    return Callee(Route.OP, f"{library}.{name}", name, Kind.COMPUTE, (*operands, "out"))


def _signature(function: Callable[..., Any]) -> tuple[tuple[str, ...], tuple[tuple[str, Any], ...]]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return (), ()
    names = tuple(x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD))
    plain = (bool, int, float, str, type(None))
    return names, tuple((x.name, x.default) for x in parameters if type(x.default) in plain)

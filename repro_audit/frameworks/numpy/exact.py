"""Under exact arithmetic, the NumPy calls in the user's own code whose results depend on the machine.

Elementary functions, powers and matrix products become exact. The rest of BLAS, LAPACK and the FFTs are refused.
Libraries keep the real functions, which some of them need from C.
"""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from repro_audit.arithmetic.exact import NoExactForm, formulas, functions, products
from repro_audit.arithmetic.exact.arrays import HOST, Array
from repro_audit.worker.exact import Refused
from repro_audit.worker.user_code import is_users

Function = Callable[..., Any]

_ELEMENTARY = {
    **{name: name for name in functions.NAMES - {"sqrt"} if hasattr(np, name)},
    **{f"arc{name[1:]}": name for name in functions.NAMES if name[0] == "a"},
    "power": "pow",
}
_REFUSED = {
    "numpy": """einsum tensordot inner vdot vecdot matvec vecmat convolve correlate cov corrcoef polyfit float_power
        logaddexp logaddexp2 logspace geomspace sinc i0""",
    "numpy.linalg": """cholesky det eig eigh eigvals eigvalsh inv lstsq matmul matrix_power multi_dot pinv qr slogdet
        solve svd svdvals tensordot""",
    "numpy.fft": "fft fft2 fftn ifft ifft2 ifftn rfft rfft2 rfftn irfft irfft2 irfftn hfft ihfft",
}
_IMMUTABLE_TYPE = 1 << 8


def install(after_import: Callable[[str, Callable[[], None]], None]) -> None:
    forms = {name: functools.partial(_elementary, exact) for name, exact in _ELEMENTARY.items()}
    _replace_functions("numpy", forms | {"matmul": _matmul, "dot": _dot})
    after_import("numpy.linalg", lambda: _replace_functions("numpy.linalg", {"norm": _norm}))
    after_import("numpy.fft", lambda: _replace_functions("numpy.fft", {}))
    methods: dict[str, Function] = {"dot": _dot, "__matmul__": _matmul, "__pow__": forms["power"]}
    _replace_methods(methods | {f"__r{name[2:]}": _swapped(form) for name, form in methods.items() if name != "dot"})


def _checked(name: str, native: Function, form: Function | None, *args: Any, **options: Any) -> Any:
    """The real function goes first. It decides the dtype, the shape and the errors, and integers need no more."""
    result = native(*args, **options)
    first = result[0] if isinstance(result, tuple) else result
    if not hasattr(first, "__array__"):
        return result
    # A tensor or a data frame takes NumPy's result back into its own type.
    container, first = (
        (None, first) if type(first) is np.ndarray or isinstance(first, np.generic) else (first, np.asarray(first))
    )
    if first.dtype.kind not in "fc":
        return result
    try:
        if form is None:
            raise NoExactForm
        if first.dtype.name not in ("float16", "float32", "float64") or type(container).__name__ == "MaskedArray":
            raise NoExactForm("it takes plain arrays of real numbers")
        if "out" in options or any(result is x for x in args):
            raise NoExactForm("it takes no `out`")
        with np.errstate(all="ignore"):
            values = np.asarray(form(first.dtype, *args, **options), first.dtype).reshape(first.shape)
        return values[()] if container is None else _refilled(container, values, args)
    except NoExactForm as error:
        raise Refused(name, str(error)) from None


def _refilled(container: Any, values: Array, args: tuple[Any, ...]) -> Any:
    if hasattr(container, "__array_wrap__"):
        return container.__array_wrap__(values)
    if sum(hasattr(x, "axes") for x in args) != 1 or not hasattr(container, "iloc"):
        raise NoExactForm("it takes plain arrays, tensors, or one series or data frame")
    container.iloc[:] = values
    return container


class _Checked(functools.partial[Any]):
    """A stand-in for one of NumPy's functions. A ufunc's methods, such as `outer`, are refused for floats."""

    def __getattr__(self, attribute: str) -> Any:
        name, native, _ = self.args
        member = getattr(native, attribute)
        is_method = attribute in ("outer", "reduce", "accumulate", "reduceat")
        if attribute == "at":
            raise Refused(f"{name}.at")
        return functools.partial(_checked, f"{name}.{attribute}", member, None) if is_method else member


def _operands(dtype: Any, values: tuple[Any, ...], options: dict[str, Any]) -> list[Array]:
    if options.keys() - {"dtype"}:
        raise NoExactForm("it takes no option but `dtype`")
    return [np.asarray(x, dtype) for x in values]


def _elementary(name: str, dtype: Any, *values: Any, **options: Any) -> Array:
    operands = _operands(dtype, values, options)
    if name == "pow" and not operands[1].ndim and operands[1] in (2, 0.5):
        return operands[0] * operands[0] if operands[1] == 2 else np.sqrt(operands[0])
    return functions.evaluate(HOST, name, *np.broadcast_arrays(*operands))


def _matmul(dtype: Any, *values: Any, **options: Any) -> Array:
    a, b = _operands(dtype, values, options)
    return products.broadcast_matmul(HOST, a, b, dtype.name)


def _dot(dtype: Any, *values: Any, **options: Any) -> Array:
    a, b = _operands(dtype, values, options)
    if b.ndim > 2:
        raise NoExactForm("its second operand takes up to two dimensions")
    return _matmul(dtype, a, b) if a.ndim and b.ndim else a * b


def _norm(dtype: Any, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = np.asarray(x, dtype)
    axes = range(x.ndim) if axis is None else np.atleast_1d(axis).tolist()
    if ord not in (None, "fro") and (ord != 2 or len(axes) > 1):
        raise NoExactForm("it covers the Euclidean norm")
    return formulas.euclidean_norm(HOST, x, axes)


def _swapped(form: Function) -> Function:
    return lambda dtype, right, left: form(dtype, left, right)


def _replace_functions(module: str, forms: dict[str, Function]) -> None:
    """The names leave the module, so that each look-up reaches its `__getattr__`, which can see who is asking."""
    members = vars(sys.modules[module])
    names = [name for name in (*forms, *_REFUSED[module].split()) if name in members]
    natives, look_up = {name: members.pop(name) for name in names}, members.get("__getattr__")

    def attribute(name: str) -> Any:
        if name not in natives:
            if look_up is None:
                raise AttributeError(f"module {module!r} has no attribute {name!r}")
            return look_up(name)
        if not is_users(sys._getframe(1).f_code.co_filename):
            return natives[name]
        return _Checked(_checked, f"{module}.{name}", natives[name], forms.get(name))

    members["__getattr__"] = attribute


def _replace_methods(forms: dict[str, Function]) -> None:
    """An operator can be replaced only on its type, so ndarray is made mutable for a moment."""

    def replacement(name: str, native: Function) -> Function:
        def method(*args: Any, **options: Any) -> Any:
            if not is_users(sys._getframe(1).f_code.co_filename):
                return native(*args, **options)
            return _checked(f"numpy.ndarray.{name}", native, forms.get(name), *args, **options)

        return method

    def in_place(name: str, native: Function) -> Function:
        def method(x: Array, other: Any, *modulus: Any) -> Any:
            if not is_users(sys._getframe(1).f_code.co_filename):
                return native(x, other, *modulus)
            label, form = f"numpy.ndarray.__i{name}__", forms[f"__{name}__"]
            x[...] = _checked(label, lambda x, other: native(x.copy(), other), form, x, other)
            return x

        return method

    words = (ctypes.c_ulong * 32).from_address(id(np.ndarray))
    flags = list(words).index(np.ndarray.__flags__)
    words[flags] &= ~_IMMUTABLE_TYPE
    for name in forms:
        setattr(np.ndarray, name, replacement(name, getattr(np.ndarray, name)))
    for name in ("matmul", "pow"):
        setattr(np.ndarray, f"__i{name}__", in_place(name, getattr(np.ndarray, f"__i{name}__")))
    words[flags] |= _IMMUTABLE_TYPE

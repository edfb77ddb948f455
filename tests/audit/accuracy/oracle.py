"""Errors from mpmath and integer arithmetic, sharing no code with the product."""

from fractions import Fraction

import ml_dtypes
import mpmath
import numpy as np

from repro_audit.audit.accuracy.references import REFERENCES
from repro_audit.audit.accuracy.tallies import confirmed, tally_of
from repro_audit.floats.formats import DTYPES

_OTHER_NAMES = {
    "rsqrt": lambda x: 1 / mpmath.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "lgamma": lambda x: mpmath.loggamma(x).real,
    "sigmoid": lambda x: 1 / (1 + mpmath.exp(-x)),
    "pow": mpmath.power,
    "add": mpmath.fadd,
    "multiply": mpmath.fmul,
    "divide": mpmath.fdiv,
}


def exact(name, *inputs):
    """A Fraction, or None where the result is not a real number."""
    with mpmath.workprec(400):
        value = (_OTHER_NAMES.get(name) or getattr(mpmath, name))(*(mpmath.mpf(float(x)) for x in inputs))
        if not isinstance(value, mpmath.mpf) or not mpmath.isfinite(value):
            return None
        sign, mantissa, exponent, _ = value._mpf_
        return (-1) ** sign * int(mantissa) * Fraction(2) ** int(exponent)


def ulp(value, dtype):
    format, size = ml_dtypes.finfo(dtype), abs(value)
    exponent = size.numerator.bit_length() - size.denominator.bit_length() if size else format.minexp
    exponent -= size < Fraction(2) ** exponent
    return Fraction(2) ** (max(exponent, format.minexp) - format.nmant)


def error(output, value, dtype):
    return float(abs(Fraction(float(output)) - value) / ulp(value, dtype))


def rounded(value, dtype):
    return float(round(value / ulp(value, dtype)) * ulp(value, dtype))


def measure(name, inputs, outputs, dtype="float32"):
    """The product's tally, for one list of inputs per operand."""
    format = DTYPES[dtype]
    *operands, results = (np.array(values, dtype).view(format.storage) for values in (*inputs, outputs))
    return confirmed(tally_of(REFERENCES[name], operands, format, results, format), REFERENCES[name], format)

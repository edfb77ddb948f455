import csv
import math

import ml_dtypes
import numpy as np
import pytest

from repro_audit.audit.accuracy.domains import domain_of
from repro_audit.audit.accuracy.mpfr import exact_value
from repro_audit.audit.accuracy.references import REFERENCES
from repro_audit.audit.accuracy.results import Gate
from repro_audit.audit.accuracy.rounding_errors import MARGIN
from repro_audit.audit.accuracy.tallies import POINTS, confirmed, merged, tally_of
from repro_audit.errors import AuditError
from repro_audit.floats.formats import DTYPES
from repro_audit.floats.fpu import can_set_flushing, set_flushing
from tests.audit.accuracy.oracle import error, exact, measure, rounded, ulp

INF, NAN = math.inf, math.nan
FLOAT32 = DTYPES["float32"]


@pytest.mark.parametrize(
    ("name", "x", "y", "expected"),
    [
        ("log", "0x1.060106p+0", "0x1.7bd1b2p-6", "0.81766"),
        ("log2", "0x1.0057f8p+0", "0x1.fb4ed2p-10", "0.75176"),
        ("sin", "0x1.0c05ccp-1", "0x1.ffe56cp-2", "0.56070"),
        ("exp", "0x1.5f2e58p-1", "0x1.fc4d98p+0", "0.50160"),
        ("erfc", "0x1.5bdddcp+1", "0x1.fce6eap-14", "4.4867"),
        ("sin", "0x1.8f5c76p+21", "0x1.ff42bap-4", "1.4994"),
        ("tanh", "0x1.405748p-1", "0x1.1c30ecp-1", "1.8148"),
    ],
)
def test_published_errors_of_glibc_and_cuda(name, x, y, expected):
    tally = measure(name, [[float.fromhex(x)]], [float.fromhex(y)])
    assert (f"{tally.max_error:#.5g}", tally.misrounded) == (expected, 1)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "float8_e5m2"])
@pytest.mark.parametrize("name", REFERENCES)
def test_errors_equal_those_from_mpmath(name, dtype):
    random, format = np.random.default_rng(1), ml_dtypes.finfo(dtype)
    shape = (60, REFERENCES[name].arity)
    rows = (random.choice([-1, 1, 1], shape) * 2 ** random.uniform(-6, 2.6, shape)).astype(dtype).astype(float)
    if name == "lgamma":
        rows = rows[(rows > 0) | (rows % 1 != 0)][:, None]
    known = [(row, value) for row in rows if (value := exact(name, *row))]
    known = [(row, value) for row, value in known if 8 * float(format.tiny) < abs(value) < float(format.max) / 4]
    correct = [rounded(value, dtype) for _, value in known]
    steps = random.choice([0, 0, 1, -1, 2], len(known)).tolist()
    moved = [y + step * float(ulp(value, dtype)) for y, step, (_, value) in zip(correct, steps, known, strict=True)]
    outputs = np.array(moved).astype(dtype).astype(float)
    tally = measure(name, np.array([row for row, _ in known]).T, outputs, dtype)
    errors = [error(output, value, dtype) for output, (_, value) in zip(outputs, known, strict=True)]
    assert tally.measured == tally.inputs == len(known) > 8
    assert tally.misrounded == (outputs != correct).sum() > 0
    assert tally.max_error == pytest.approx(max(errors), rel=1e-7)
    assert sorted(point[1] for point in tally.points) == pytest.approx(sorted(errors), abs=1e-6)


@pytest.mark.parametrize("name", REFERENCES)
def test_the_float64_reference_keeps_its_margin_over_all_of_float32(name):
    reference = REFERENCES[name]
    domain = domain_of(FLOAT32, reference.arity, None, False, 3000)
    with np.errstate(all="ignore"):
        inputs = [x.astype(np.float64) for x in domain.read(0, domain.size)]
        precise = np.array([float(exact_value(reference, row)) for row in np.array(inputs).T.tolist()])
        wide = reference.wide(*inputs)
        np.testing.assert_array_equal(np.signbit(wide[precise == 0]), np.signbit(precise[precise == 0]))
    outside = {"a_min": 2.0**-160, "a_max": 2.0**130}
    wide, precise = (np.copysign(np.clip(abs(values), **outside), values) for values in (wide, precise))
    np.testing.assert_allclose(wide, precise, rtol=MARGIN / 16)


@pytest.mark.parametrize("name", ["cos", "exp", "log", "sin", "tanh"])
def test_numpys_validation_sets_are_correctly_rounded_but_for_two_logs(public, name):
    lines = (public / "numpy" / f"umath-validation-set-{name}.csv").read_text().splitlines()
    rows = [[int(bits, 16) for bits in row[1:3]] for row in csv.reader(lines) if row and row[0] == "np.float32"]
    inputs, outputs = np.array(rows, np.uint32).view(np.float32).T
    tally = measure(name, [inputs], outputs)
    assert tally.inputs > 100
    assert (tally.misrounded, tally.flushed, tally.special) == (2 if name == "log" else 0, 0, 0)
    assert round(tally.max_error, 3) == 0.514 if name == "log" else tally.max_error <= 0.5


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "x", "y", "kind"),
    [
        ("sqrt", -1, NAN, None),
        ("sqrt", -1, -NAN, None),
        ("sqrt", -1, 0, "special"),
        ("sqrt", 4, NAN, "special"),
        ("sqrt", 4, INF, "special"),
        ("sqrt", -0.0, -0.0, None),
        ("sqrt", -0.0, 0.0, "special"),
        ("sqrt", NAN, 1, "special"),
        ("rsqrt", -0.0, -INF, None),
        ("log", 0, -INF, None),
        ("log", 0, -88, "special"),
        ("log", 1, 1e-9, "special"),
        ("exp", 1000, INF, None),
        ("exp", 1000, 3e38, "special"),
        ("exp", -INF, 1e-38, "special"),
        ("exp", -1e30, 0, None),
        ("tanh", INF, 0.99999, "special"),
        ("sqrt", "tiny", 0, "flushed"),
        ("log", "tiny", -INF, "flushed"),
        ("sin", "tiny", 0, "flushed"),
        ("reciprocal", "max", 0, "flushed"),
    ],
)
def test_special_values_and_flushed_subnormals_are_counted_apart(name, x, y, kind, dtype):
    x = {"tiny": np.finfo(dtype).tiny / 8, "max": np.finfo(dtype).max}.get(x, x)
    tally = measure(name, [[x]], [y], dtype)
    assert (tally.special, tally.flushed, tally.misrounded) == (kind == "special", kind == "flushed", 0)
    assert (tally.max_error or 0) <= 0.5
    assert Gate(INF).faults(tally) == ([kind] if kind else [])
    lenient = Gate(0.5, ("flushed", "special"))
    assert lenient.faults(tally) == ([kind] if kind else [])
    assert lenient.faults(merged([tally, measure("sqrt", [[4]], [2])])) == []


@pytest.mark.parametrize(
    ("name", "inputs", "steps", "expected"),
    [
        ("tanh", [30, 100, 1e30], 2, 2),
        ("cos", [1e-20, -1e-30], 1, 1),
        ("exp", [-1e-30, -1e-25], 3, 3),
        ("sigmoid", [50, 1e30], 2, 2),
        ("exp", [1e-30, 1e-25], 2, 1),
    ],
)
def test_the_ulp_is_that_of_the_exact_value_where_float64_rounds_to_one(name, inputs, steps, expected):
    tally = measure(name, [inputs], [1 - steps * 2**-24] * len(inputs))
    assert [point[1] for point in tally.points] == pytest.approx([expected] * len(inputs))


def test_a_misrounding_by_a_hair_fails_a_limit_of_one_half():
    assert Gate(0.5).faults(measure("exp", [[1e-40]], [1 - 2**-24])) == ["error"]


def test_mpfr_decides_where_float64_lands_on_a_midpoint():
    # The sum is just over the midpoint of 1 and its successor, and in float64 it is on it.
    inputs, outputs = [np.array([1 + 2.0**-24]), np.array([2.0**-80])], np.array([[1], [1 + 2**-23]], np.float32)
    counts = [tally_of(REFERENCES["add"], inputs, DTYPES["float64"], y, FLOAT32).misrounded for y in outputs]
    assert counts == [1, 0]


def test_a_tie_rounds_to_even():
    assert measure("add", [[1, 1 + 2**-23], [2**-24] * 2], [1, 1 + 2**-22]).misrounded == 0
    assert measure("add", [[1], [2**-24]], [1 + 2**-23]).misrounded == 1


def test_hifloat8_is_measured_in_its_own_tapered_ulps():
    codes = np.arange(256, dtype=np.uint8)
    values = codes.view(pytest.importorskip("en_dtypes").hifloat8)
    with np.errstate(all="ignore"):
        roots = np.sqrt(values.astype(np.float32)).astype(values.dtype).view(np.uint8)
    tally = tally_of(REFERENCES["sqrt"], [codes], DTYPES["hifloat8"], roots, DTYPES["hifloat8"])
    assert (tally.misrounded, tally.special, tally.flushed, tally.measured) == (0, 0, 0, 127)
    assert 0.45 < tally.max_error <= 0.5


def test_a_bad_float64_reference_is_refused():
    broken = REFERENCES["sqrt"]._replace(wide=lambda x: np.sqrt(x) * 1.001)
    x = np.array([4], np.float32)
    with pytest.raises(AuditError, match="float64 and MPFR disagree"):
        confirmed(tally_of(broken, [x], FLOAT32, x / 2, FLOAT32), broken, FLOAT32)


def test_one_bad_output_among_many_is_found_and_plotted():
    x = np.linspace(1, 1000, 300_001, dtype=np.float32)
    y = np.sqrt(x)
    y.view(np.uint32)[-2] += 5
    tally = measure("sqrt", [x], y)
    assert (tally.misrounded, tally.worst.inputs) == (1, (x[-2],))
    assert 100 < len(tally.points) <= POINTS and max(point[1] for point in tally.points) > 4.4


@pytest.mark.skipif(not can_set_flushing(), reason="flush-to-zero cannot be set here")
def test_flush_to_zero_in_the_caller_does_not_reach_the_reference():
    x, y = np.array([1e-40], np.float32), np.zeros(1, np.float32)
    set_flushing(True)
    try:
        tally = tally_of(REFERENCES["sqrt"], [x], FLOAT32, y, FLOAT32)
    finally:
        set_flushing(False)
    assert tally.flushed == 1

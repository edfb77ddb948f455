import re

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from repro_audit.errors import AuditError
from repro_audit.floats import fpu
from repro_audit.floats.formats import DTYPES
from repro_audit.storage.readers import ReadOptions, open_all, text
from repro_audit.storage.reading import numbers
from tests.storage.readers import savers
from tests.storage.readers.savers import only

examples = settings(max_examples=200, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))


@pytest.fixture
def read(tmp_path):
    """Opens texts and arrays as the sides of one comparison."""

    def save(side, number, suffix):
        if isinstance(side, np.ndarray):
            return savers.npy(side, tmp_path / str(number))
        (path := tmp_path / f"{number}.{suffix}").write_bytes(side if isinstance(side, bytes) else side.encode())
        return str(path)

    def read(*sides, dtype=None, shape=None, suffix="csv"):
        specs = [save(side, number, suffix) for number, side in enumerate(sides)]
        return open_all(specs, ReadOptions(DTYPES.get(dtype), shape))

    return read


@pytest.mark.parametrize(
    "content",
    [
        "1.5,-2\n3,4e2\n",
        "\ufeff1.5,-2\r\n3,4e2\r\n",
        "1.5,-2\r3,4e2",
        "1.5\t-2\r\n3\t4e2\r\n".encode("utf-16"),
        "1,5;-2\n3;4,0e2\n",
        "Results of run\n\n1.5,-2\n\n3,4e2\n\n",
        "sep=;\n1.5;-2\n3;400\n",
        "# 2 rows\n1.5\t-2\n# more\n3\t400.\n",
        "  1.5   \N{MINUS SIGN}2\n +3 4.0D+02\n",
        "1.5|-2\n3|400\n",
        "[[ 1.5 -2. ]\n [ 3. 400. ]]\n",
        "0x1.8p0,-0X1P1\n0x3,0x1.9p+8\n",
    ],
)
def test_text_as_people_save_it_reads_like_a_clean_file(read, content):
    (bundle,) = read(content)
    assert only(bundle).load().tolist() == [[1.5, -2], [3, 400]]
    assert bundle.bare and not bundle.others


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,5\n2,25\n", r"line 1: '1,5' is either two columns or one number with a decimal comma"),
        ("1,2,3\n\n4,5\n", r"line 3: '4,5' has 2 columns, but line 1 has 3"),
        ("1.0x\n2\n", r"line 1: '1.0x' is not a number"),
        ("loss=0.5\n2\n", r"line 1: 'loss=0.5' is not a number"),
        ("loss:1e-3\n2\n", r"line 1: 'loss:1e-3' is not a number"),
        ("loss=nan\n2\n", r"line 1: 'loss=nan' is not a number"),
        ("tensor(1)\n2\n", r"line 1: 'tensor\(1\)' is not a number"),
        ("1\n2\ndone\n", r"line 3: 'done' is not a number"),
        ("1_000\n", r"line 1: '1_000' is not a number"),
        ("[1 2 ... 9]", r"'\.\.\.' is not a number"),
        ("1 2 3\n4 ... 6\n", r"values that were not printed"),
        ("a,b\n\n", r"holds no numbers"),
        ("1\n0.10000000000000000001\n", r"line 2: float64 cannot hold 0.10000000000000000001"),
        ("0.5\n9007199254740993\n", r"line 2: float64 cannot hold 9007199254740993"),
        ("-1\n18446744073709551615\n", r"line 2: float64 cannot hold"),
        ("18446744073709551617\n", r"line 1: float64 cannot hold"),
        ("1e999\n", r"float64 cannot hold 1e999"),
        ("1e-999\n", r"float64 cannot hold 1e-999"),
        ("0x1.00000000000001p0\n", r"float64 cannot hold"),
    ],
)
def test_ambiguous_text_is_refused_by_line(read, content, message):
    with pytest.raises(AuditError, match=message):
        read(content)


def test_two_integer_columns_are_read_once_something_says_so(read):
    assert only(read("a,b\n1,5\n2,25\n", shape=(2, 2))[0]).load().tolist() == [[1, 5], [2, 25]]
    assert only(read("1,5\n2,25\n", dtype="int32")[0]).load().tolist() == [[1, 5], [2, 25]]
    assert only(read("1,5\n2,25\n", np.zeros((2, 2), "i4"))[0]).load().tolist() == [[1, 5], [2, 25]]


@pytest.mark.parametrize("values", [[2**63 - 1, -(2**63), 2**60 + 50], [2**64 - 1, 0]])
@pytest.mark.parametrize("suffix", ["txt", "json"])
def test_big_integers_stay_exact(read, values, suffix):
    assert only(read(str(values) + "\n", suffix=suffix)[0]).load().tolist() == values


@pytest.mark.parametrize("dtype", [None, "float32", "bfloat16", "int32"])
@pytest.mark.parametrize(
    "pair",
    [
        ("1.00000001", "1.00000002"),
        ("1.0", "1.00000001"),
        ("16777216", "16777217"),
        ("1e-50", "0.0"),
        ("1e39", "inf"),
        ("2147483647", "2147483648"),
        ("0.25", "0"),
    ],
)
def test_different_numbers_never_round_into_one(read, pair, dtype):
    for more in ([], [np.zeros(1, "f4")]):
        a, b = map(only, read(*pair, *more, dtype=dtype)[:2])
        assert (a.dtype, a.digest()) != (b.dtype, b.digest())


@pytest.mark.skipif(not fpu.can_set_flushing(), reason="flush-to-zero cannot be set here")
def test_subnormals_are_read_while_the_process_flushes_them(read):
    like = np.zeros(1, "f4")
    fpu.set_flushing(True)
    try:
        tensor = only(read("1e-45", like)[0])
    finally:
        fpu.set_flushing(False)
    assert tensor.load().view("u4").tolist() == [1]


def test_minus_zero_and_specials(read):
    values = only(read("-0\n0\nNaN\n-Infinity\n-nan(ind)\n")[0]).load()
    assert np.signbit(values).tolist() == [True, False, False, True, True]
    assert np.isnan(values).tolist() == [False, False, True, False, True]


def test_integers_beside_fractions_are_floats(read):
    assert [only(side).dtype.name for side in read("1\n2\n", "1.0\n2.5\n")] == ["float64", "float64"]


@examples
@given(st.data(), st.sampled_from([16, 32, 64]), st.sampled_from(["shortest", "%.18e", "%.17g", "hex"]))
def test_every_round_trip_spelling_gives_the_bits_back(read, data, width, style):
    powers = st.integers(-14, 15).map(lambda exponent: 2.0**exponent)
    values = data.draw(st.lists(st.floats(width=width, allow_nan=False) | powers, min_size=1, max_size=8))
    array = np.array(values, f"float{width}")
    spell = {"shortest": str, "hex": lambda value: float(value).hex()}.get(style, style.__mod__)
    tensor = only(read("\n".join(map(spell, array)), array)[0])
    assert (tensor.dtype.name, tensor.load().tobytes()) == (array.dtype.name, array.tobytes())


def test_a_shortest_spelling_padded_with_zeros(read):
    assert only(read("65500.0\n0.5\n", dtype="float16")[0]).load().tolist() == [65504, 0.5]
    assert only(read("65501.0\n0.5\n", dtype="float16")[0]).load().tolist() == [65501, 0.5]


@pytest.mark.parametrize(("style", "few"), [("%g", True), ("%.6f", True), ("%.9g", False), ("%s", False)])
def test_too_few_digits_are_pointed_out(read, style, few):
    array = np.sqrt(np.arange(100, dtype="f4"))
    bundle = read("\n".join(style % value for value in array), array)[0]
    assert any("too few digits to carry ULPs" in note for note in bundle.notes) == few


def test_a_table_takes_only_a_shape_that_it_spells(read):
    table = "1,2,3\n4,5,6\n"
    assert only(read(table, np.zeros((2, 1, 3)))[0]).shape == (2, 1, 3)
    assert only(read(table, np.zeros((3, 2)))[0]).shape == (2, 3)
    assert only(read("1\n2\n3\n4\n5\n6\n", np.zeros((3, 2)))[0]).shape == (3, 2)
    assert only(read(table, shape=(-1, 2))[0]).shape == (3, 2)


def test_text_past_the_limits_is_refused(read, monkeypatch):
    monkeypatch.setattr(text, "MAX_BYTES", 4)
    with pytest.raises(AuditError, match="the limit for its format"):
        read("1\n2\n3\n")


def test_json_nests(read):
    (bundle,) = read('{"a": [[1, 2], [3, 4]], "b": {"c": NaN, "d": "x"}, "e": [[1], [2, 3]]}', suffix="json")
    assert {name: tensor.shape for name, tensor in bundle.tensors.items()} == {
        "a": (2, 2),
        "b.c": (),
        "e.0": (1,),
        "e.1": (2,),
    }
    assert bundle.others == {"b.d": "'x'"}


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"a": 1, "a": 2}', "given twice"), ("[1,\n2,]", "line 2"), ("[" * 100_000, "nested more than 100 deep")],
    ids=["twice", "syntax", "deep"],
)
def test_bad_json(read, content, message):
    with pytest.raises(AuditError, match=message):
        read(content, suffix="json")


WORDS = ["1", "0", "9" * 30, "-", "+", ".", "e", "E999999", ",", ";", "\t", " ", "\n", '"', "#", "[", "]", "nan", "0x"]
WORDS += ["p", "true", "x", "\0", "\N{ARABIC-INDIC DIGIT ONE}", "{", "}", ":", "|", "inf", "\x1a", "d"]


@examples
@given(
    st.lists(st.sampled_from(WORDS), max_size=9).map("".join),
    st.sampled_from([None, *DTYPES]),
    st.sampled_from(["txt", "json"]),
)
@pytest.mark.slow
def test_any_text_is_read_or_refused_for_a_reason_of_ours(read, content, dtype, suffix):
    try:
        read(content, dtype=dtype, suffix=suffix)
    except AuditError as error:
        assert "may be truncated or damaged" not in str(error)


def spellings():
    rng = np.random.default_rng(0)
    values = [*(rng.standard_normal(150) * 10.0 ** rng.integers(-200, 200, 150)), *rng.standard_normal(150)]
    values += [2.0**power for power in range(-60, 60)] + [0.0, -0.0, 1.5, 1e3, 5e-324, np.inf, -np.nan]
    for style in ("%r", "%g", "%.9g", "%.15e", "%.16E", "%.17g", "%+.18e", "%.20e", "%.6f", "%.0f", "%08.2f"):
        for word in (style % float(value) for value in values):
            yield word
            # The last digit, changed, makes most long numbers ones that float64 does not hold.
            yield re.sub(r"\d(?=[eE]|$)", str(rng.integers(10)), word, count=1)
    yield from (".5", "5.", "-0", "007", "1e5", "1e0005", "1_0", "1e999", "-infinity", "9007199254740993", "1.5\0")


@pytest.mark.medium
def test_a_batch_of_numbers_reads_as_each_does_alone():
    taken = 0
    for word in spellings():
        alone, batch = numbers.Numbers(), numbers.Numbers()
        valid = alone.add(word, 0)
        if batch.add_ordinary([f" {word}\n"] + ["1"] * 99):
            taken += 1
            assert valid and not alone.too_precise, word
            assert batch.widest()[:1].tobytes() == alone.widest().tobytes(), word
            if np.isfinite(alone.values[0]):
                assert (batch.places[0], batch.digits[0]) == (alone.places[0], alone.digits[0]), word
    assert taken > 5000


@pytest.mark.parametrize("separator", [",", " ", "\t", "; "])
def test_a_long_table_keeps_its_values_and_its_line_numbers(read, separator):
    array = np.random.default_rng(0).standard_normal((20_000, 2)).astype("f4")
    lines = ["# x y", *(separator.join(f"{value:.18e}" for value in row) for row in array)]
    lines.insert(9_000, "# a comment")
    assert only(read("\n".join(lines), array)[0]).load().tobytes() == array.tobytes()
    # Together, the two rows have the right number of cells.
    lines[19_000:19_002] = "1", separator.join("123")
    with pytest.raises(AuditError, match="line 19,001: '1' has 1 column"):
        read("\n".join(lines))


def test_many_lines_with_decimal_commas_are_still_doubted(read):
    with pytest.raises(AuditError, match="either two columns or one number"):
        read("1,5\n" * 500)
    assert only(read("1,5\n" * 500 + "1,-5\n")[0]).shape == (501, 2)

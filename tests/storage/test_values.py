import array
import collections
import dataclasses
import enum
import io
import random
import types

import ml_dtypes
import numpy as np
import pytest
import torch

from repro_audit.errors import AuditError
from repro_audit.storage import values
from repro_audit.storage.values import as_array, as_tensor, bundle_of

X = np.array([1.0, 2.0], "f4")


@dataclasses.dataclass
class Record:
    logits: object


class Slotted:
    __slots__ = ("unset", "x")

    def __init__(self, x):
        self.x = x

    def __repr__(self):
        return "Slotted"


def named(value):
    return {name: tensor.load().tolist() for name, tensor in bundle_of(value, "it").tensors.items()}


def test_leaves_are_named_by_path():
    point = collections.namedtuple("point", "x y")
    nest = {"hidden": [X, (3,)], "out": Record(True), "at": point(0.5, 1j), "sorted": torch.tensor([2, 1]).sort()}
    assert named(nest) == {
        "hidden.0": [1, 2],
        "hidden.1.0": 3,
        "out.logits": True,
        "at.x": 0.5,
        "at.y": 1j,
        "sorted.values": [1, 2],
        "sorted.indices": [1, 0],
    }


def test_only_a_lone_tensor_is_bare():
    assert bundle_of(X, "it").bare and named(X) == {"output": [1, 2]}
    assert not any(bundle_of(value, "it").bare for value in ({"output": X}, [X], "text"))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: collections.deque([x]),
        lambda x: {"k": x}.values(),
        Slotted,
        lambda x: array.array("f", x),
        lambda x: np.ma.masked_array(x, [0, 1]),
        lambda x: np.array([(x[0],)], [("field", "f4")]),
        lambda x: np.array([[{"k": x}]]),
        lambda x: type("Model", (), {"__call__": None, "get_weights": lambda self: [x]})(),
        lambda x: torch.nn.ParameterList([torch.from_numpy(x)]),
        lambda x: torch.from_numpy(x).to_sparse(),
    ],
)
def test_one_ulp_is_seen_through_any_container(wrap):
    assert named(wrap(X)) != named(wrap(np.nextafter(X, 9, dtype="f4")))


def test_entries_that_are_not_tensors_become_text():
    colour = enum.Enum("colour", "red")
    nest = {"a": None, "b": "x", "c": {2, 1}, "d": [], "e": 2**70, "f": colour.red, "g": np.array(["s"]), "h": 10**5000}
    others = bundle_of(nest, "it").others
    assert int(others.pop("h"), 16) == 10**5000
    assert list(others.values()) == ["None", "'x'", "{1, 2}", "empty", str(2**70), "<colour.red: 1>", "['s']"]


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_small_floats_keep_their_bits_between_frameworks(name):
    expected = np.arange(6).reshape(2, 3).astype(getattr(ml_dtypes, name)).T
    for value in (expected, torch.arange(6.0).reshape(2, 3).to(getattr(torch, name)).T):
        back = as_array(as_tensor(value))
        assert (back.dtype, back.shape, back.tobytes()) == (expected.dtype, (3, 2), expected.tobytes())


def test_byte_order_strides_and_lazy_views_are_resolved():
    assert named(np.arange(4, dtype=">i2")[::-2]) == {"output": [3, 1]}
    assert named(torch.tensor([1j], requires_grad=True).conj()) == {"output": [-1j]}


def refused(value, message):
    with pytest.raises(AuditError, match=message):
        bundle_of(value, "it")


def test_two_entries_of_one_name_are_refused():
    refused({"a.b": X, "a": {"b": X}}, "both named 'a.b'")


def test_a_nest_that_contains_itself_is_refused():
    (loop := []).append(loop)
    refused(loop, "contains itself")


def test_a_nest_that_multiplies_is_refused(monkeypatch):
    monkeypatch.setattr(values, "MAX_LEAVES", 100)
    nest = [1]
    for _ in range(50):
        nest = [nest, nest]
    refused(nest, "more than 100 entries")


def test_an_object_whose_text_hides_its_value_is_refused():
    refused({"x": io.BytesIO(b"1")}, "'x' in it is a BytesIO, which cannot be compared")


def test_attributes_do_not_hide_what_a_built_in_base_holds():
    def tagged(base, content):
        value = type("Tagged", (base,), {})(content)
        value.tag = 1
        return bundle_of(value, "it").others

    assert tagged(set, [1]) != tagged(set, [2]) and tagged(Exception, "a") != tagged(Exception, "b")
    refused({"x": random.Random(1)}, "is a Random, which cannot be compared")
    assert named(types.SimpleNamespace(x=X)) == {"x": [1, 2]}


def test_durations_keep_their_unit():
    assert bundle_of(np.array([1], "m8[ns]"), "it").others != bundle_of(np.array([1], "m8[ps]"), "it").others


def test_a_data_frame_is_read_by_column():
    class Frame:
        columns = ("loss", "id")

        def items(self):
            return zip(self.columns, (X[:1], np.array([2**60 + 1])), strict=True)

        def __array__(self, dtype=None, copy=None):
            return np.column_stack([column for _, column in self.items()])

    assert named(Frame()) == {"loss": [1], "id": [2**60 + 1]}


def test_a_set_of_tensors_is_refused():
    refused({"x": {torch.ones(1)}}, "no order to pair them by")


def test_an_unsupported_dtype_is_refused():
    refused(torch.zeros(1, dtype=torch.uint8).view(torch.bits8), "dtype torch.bits8 are not supported")


def test_formats_of_under_eight_bits_are_widened():
    assert named(np.array([-8, 7], ml_dtypes.int4)) == {"output": [-8, 7]}
    assert named(torch.tensor([0xF1], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)) == {"output": [0.5, -6]}


def test_a_meta_tensor_is_refused():
    refused(torch.ones(1, device="meta"), "meta torch tensor has no dense values")

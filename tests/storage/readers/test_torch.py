"""PyTorch files are read without torch, and checked against what torch itself holds."""

import argparse
import base64
import collections
import datetime
import enum
import json
import pathlib
import random
import warnings

import numpy as np
import pytest

from repro_audit.cli.main import exit_code
from repro_audit.storage.readers import open_bundle
from tests.storage.readers.savers import contents

torch = pytest.importorskip("torch")
both_formats = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


class Mode(enum.Enum):
    FAST = 1
    SLOW = 2


class Config:
    def __init__(self, depth):
        self.depth, self.itself = depth, self


@pytest.fixture
def save(tmp_path):
    def save(value, name="a.pt", zipped=True, **options):
        torch.save(value, tmp_path / name, _use_new_zipfile_serialization=zipped, **options)
        return str(tmp_path / name)

    return save


def checkpoint():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimiser, [3, 5])
    model(torch.randn(4, 2)).square().sum().backward()
    optimiser.step()
    return {
        "model": model.state_dict(),
        "optimiser": optimiser.state_dict(),
        "schedule": schedule.state_dict(),
        "args": argparse.Namespace(lr=0.1, data=pathlib.Path("/data/train"), dtype=torch.bfloat16),
        "best": np.float64(0.9),
        "history": np.arange(6, dtype=">f4").reshape(2, 3).T,
        "numpy": np.random.RandomState(0).get_state(),
        "generator": np.random.default_rng(0),
        "python": random.Random(0).getstate(),
        "mode": Mode.FAST,
        "config": Config(2),
        "day": datetime.date(2024, 1, 1),
        "seen": {1, 2},
        "recent": collections.deque([1.5]),
        "groups": collections.defaultdict(list, a=[1]),
        "labels": np.array(["a", None], object),
        "odd": [np.str_(""), np.longdouble(1), np.datetime64("2024-01-01"), np.zeros(1, "i4,f4")],
        "device": torch.device("cuda", 1),
    }


@pytest.mark.parametrize(("zipped", "protocol"), [(True, 2), (False, 2), (True, 5)])
def test_a_training_checkpoint_opens_whole(save, zipped, protocol):
    state = checkpoint()
    path = save(state, zipped=zipped, pickle_protocol=protocol)
    values, others = contents(path), open_bundle(path).others
    for name, tensor in state["model"].items():
        assert values[f"model.{name}"] == tensor.tolist()
    assert values["optimiser.state.0.exp_avg"] == state["optimiser"]["state"][0]["exp_avg"].tolist()
    assert (values["args.lr"], values["best"], values["schedule.milestones.3"]) == (0.1, 0.9, 1)
    assert (values["history"], values["numpy.1"]) == (state["history"].tolist(), state["numpy"][1].tolist())
    assert (others["args.data"], others["args.dtype"]) == ("'/data/train'", "torch.bfloat16")
    assert others["device"] == repr(state["device"])


def test_a_change_to_any_part_of_a_checkpoint_is_seen(save):
    reference = save(checkpoint())
    assert exit_code(["diff", reference, save(checkpoint(), "b.bin", zipped=False)]) == 0
    changes = {
        "args": argparse.Namespace(lr=0.1, data=pathlib.Path("/data/test"), dtype=torch.bfloat16),
        "best": np.nextafter(np.float64(0.9), 1),
        "generator": np.random.default_rng(1),
        "mode": Mode.SLOW,
        "config": Config(3),
        "day": datetime.date(2024, 1, 2),
        "seen": {1, 3},
        "odd": [np.str_(""), np.longdouble(1), np.datetime64("2024-01-02"), np.zeros(1, "i4,f4")],
        "recent": collections.deque([2.5]),
        "groups": collections.defaultdict(list, a=[2]),
        "labels": np.array(["b", None], object),
    }
    for key, value in changes.items():
        assert exit_code(["diff", reference, save(checkpoint() | {key: value}, "b.pt")]) == 1, key


@both_formats
def test_a_whole_module_has_the_names_of_its_state_dict(save, zipped):
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    values = contents(save(model, zipped=zipped))
    assert {name: values[name] for name in model.state_dict()} == {k: v.tolist() for k, v in model.state_dict().items()}


@both_formats
def test_sparse_quantised_and_half_complex_tensors(save, zipped):
    x = torch.tensor([[0, 1.5, 0], [-2.25, 0, 0.1]])
    with warnings.catch_warnings(action="ignore"):
        tensors = {
            "coo": torch.sparse_coo_tensor([[0, 0, 2]], [1.0, 2.0, 4.0], (3,)),
            "csr": x.to_sparse_csr(),
            "csc": x.to_sparse_csc(),
            "whole": torch.quantize_per_tensor(x, 0.03, 3, torch.qint8),
            "rows": torch.quantize_per_channel(x, torch.tensor([0.1, 0.03]), torch.tensor([0, 99]), 0, torch.quint8),
            "complex": torch.complex(x, -x).to(torch.complex32).T,
        }
        expected = {name: (t.dequantize() if t.is_quantized else t.to_dense()).tolist() for name, t in tensors.items()}
        assert contents(save(tensors, zipped=zipped)) == expected


def test_a_torch_tensor_inside_a_polygraphy_file(save, tmp_path):
    encoded = base64.b64encode(pathlib.Path(save(torch.eye(2, 3).T)).read_bytes()).decode()
    outputs = {"y": {"values": {"tensor": encoded, "polygraphy_class": "Tensor"}, "polygraphy_class": "LazyArray"}}
    (tmp_path / "a.json").write_text(json.dumps({"outputs": outputs, "polygraphy_class": "IterationResult"}))
    assert contents(tmp_path / "a.json") == {"y": torch.eye(3, 2).tolist()}


def test_float4_is_read_by_value_from_every_format(save, tmp_path):
    ml_dtypes, onnx = pytest.importorskip("ml_dtypes"), pytest.importorskip("onnx")
    from safetensors.torch import save_file

    codes = np.arange(16, dtype="u1").reshape(2, 8)
    expected = codes.view(ml_dtypes.float4_e2m1fn)
    proto = onnx.numpy_helper.from_array(expected)
    packed = torch.tensor(list(proto.raw_data), dtype=torch.uint8).reshape(2, 4).view(torch.float4_e2m1fn_x2)
    save_file({"w": packed, "b": torch.ones(1)}, tmp_path / "a.safetensors")
    assert contents(save({"w": packed, "b": torch.ones(1)})) == {"w": expected.astype("f4").tolist(), "b": [1]}
    assert exit_code(["diff", str(tmp_path / "a.pt"), str(tmp_path / "a.safetensors")]) == 0
    halves = {"w": torch.from_numpy(expected.astype("f2")), "b": torch.ones(1)}
    assert exit_code(["diff", str(tmp_path / "a.pt"), save(halves, "b.pt")]) == 1

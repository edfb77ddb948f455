import shutil

import numpy as np
import pytest

from repro_audit.cli.main import exit_code
from repro_audit.errors import AuditError
from repro_audit.storage.readers import open_bundle
from tests.storage.readers.savers import contents

KERNEL = np.arange(6, dtype="f4").reshape(2, 3) / 4


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """One tree, saved in each of Orbax's layouts, and once with a changed bit."""
    orbax, jnp = pytest.importorskip("orbax.checkpoint"), pytest.importorskip("jax.numpy")
    folder = tmp_path_factory.mktemp("orbax")
    params = {"mlp/~/dense": {"kernel": KERNEL}, "half": jnp.asarray(KERNEL, jnp.bfloat16), "zeros": np.zeros(2)}
    tree = {"params": params, "step": 3, "state": [None, {}], "name": "run"}
    orbax.PyTreeCheckpointer().save(folder / "ocdbt", tree)
    orbax.Checkpointer(orbax.PyTreeCheckpointHandler(use_ocdbt=False, use_zarr3=True)).save(folder / "zarr3", tree)
    changed = tree | {"params": params | {"zeros": np.array([0, 5e-324])}}
    for name, state, seen in (("a", tree, 1), ("b", tree, 1), ("bit", changed, 1), ("json", tree, 2)):
        with orbax.CheckpointManager(folder / name) as manager:
            items = {"state": orbax.args.PyTreeSave(state), "data": orbax.args.JsonSave({"seen": seen})}
            manager.save(1, args=orbax.args.Composite(**items))
    return folder


@pytest.mark.parametrize("layout", ["ocdbt", "zarr3", "a/1/state"])
def test_each_layout_gives_the_tree(saved, layout):
    assert contents(saved / layout) == {
        "params.mlp/~/dense.kernel": KERNEL.tolist(),
        "params.half": (KERNEL.view("u4") >> 16).tolist(),
        "params.zeros": [0, 0],
        "step": 3,
    }
    assert open_bundle(str(saved / layout)).others == {"name": "'run'", "state.0": "None", "state.1": "empty"}


@pytest.mark.parametrize("step", ["", "1"])
def test_two_saves_agree_unless_a_value_changed(saved, step):
    codes = [exit_code(["diff", str(saved / "a" / step), str(saved / other / step)]) for other in ("b", "bit", "json")]
    assert codes == [0, 1, 1]


def test_a_missing_chunk_does_not_read_as_zeros(saved, tmp_path):
    shutil.copytree(saved / "zarr3", tmp_path / "copy")
    (tmp_path / "copy/params.zeros/c/0").unlink()
    with pytest.raises(AuditError, match=r"params\.zeros"):
        contents(tmp_path / "copy")

"""Large arrays that are not in C order, and large tensors that are mapped or linked to."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from repro_audit.errors import AuditError
from repro_audit.floats.formats import DTYPES
from repro_audit.protocol.chunked_digest import chunked_digest
from repro_audit.storage.mapped import mapped
from repro_audit.storage.tensor import CHUNK_BYTES, ArrayTensor, FileTensor, digest_of
from repro_audit.storage.writer import TensorWriter
from repro_audit.worker.trace.step_facts import short_digest, specials

FLOAT32 = DTYPES["float32"]
LAYOUTS = {
    "tall": lambda x: x.reshape(100, -1).T,
    "wide": lambda x: x.reshape(-1, 2).T,
    "square": lambda x: x.reshape(1500, -1).T,
    "permuted": lambda x: x.reshape(3, 100, 50, -1).transpose(2, 0, 3, 1),
    "reversed with gaps": lambda x: x[::-2],
    "broadcast": lambda x: np.broadcast_to(x[:1000], (1500, 1000)),
    "big-endian": lambda x: x.astype(">f4").reshape(1000, -1),
}


def numbers():
    return np.arange(3_000_000, dtype="f4")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_range_of_a_strided_array_is_read_in_c_order(layout):
    values = LAYOUTS[layout](numbers())
    tensor, expected = ArrayTensor(values, FLOAT32), np.array(values, "<f4", order="C").ravel()
    assert tensor.nbytes > CHUNK_BYTES
    for start, stop in [
        (0, 0),
        (0, tensor.size),
        *np.sort(np.random.default_rng(0).integers(tensor.size, size=(5, 2))),
    ]:
        assert tensor.read(start, stop).tobytes() == expected[start:stop].tobytes()
    assert (tensor.digest(), short_digest(tensor)) == (digest_of(expected), chunked_digest(expected))
    assert np.array_equal(np.sort(np.concatenate(list(tensor.chunks_in_any_order()))), np.sort(expected))


def test_tracing_a_strided_array_makes_no_copy_of_it():
    values = np.ones((1000, 8000), "f4").T
    values[-1, 3] = np.inf
    tracemalloc.start()
    tensor = ArrayTensor(values, FLOAT32)
    _, found = short_digest(tensor), specials([tensor])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == (False, True) and peak < values.nbytes / 2


def test_a_mapped_tensor_is_verified_and_its_file_is_never_written(tmp_path):
    (path := tmp_path / "x").write_bytes(b"12345678" + (values := numbers()).tobytes())
    tensor = FileTensor(path, FLOAT32, (1000, 3000), offset=8, stored_digest=digest_of(values))
    mapped(tensor)[0, 1] = 7
    assert np.array_equal(mapped(tensor), values.reshape(1000, 3000))
    path.write_bytes(b"12345678" + values[::-1].tobytes())
    with pytest.raises(AuditError, match="damaged"):
        mapped(tensor)
    path.write_bytes(values.tobytes())
    with pytest.raises(AuditError, match="truncated"):
        mapped(tensor)


def test_only_a_tensor_with_the_same_bits_is_linked_to_an_earlier_file(tmp_path):
    def written(folder, values, earlier=()):
        entry = TensorWriter(tmp_path / folder, "tensors", earlier=earlier).add("x", ArrayTensor(values, FLOAT32))
        path = tmp_path / folder / entry.file
        assert path.read_bytes() == values.tobytes() and entry.digest == digest_of(values)
        return entry, path

    values = np.array([1, np.nan, 3], "f4")
    first, path = written("first", values)
    earlier = [replace(first, file=str(path))]
    same, same_path = written("same", values, earlier)
    assert same == first and same_path.samefile(path)
    assert not written("other", values * 2, earlier)[1].samefile(path)
    path.unlink()
    assert written("after it is gone", values, earlier)[0] == first

"""Saves one array in each format, with that format's own library. Each function returns the spec to open."""

import base64
import io
import json
import zipfile

import numpy as np

from repro_audit.storage.readers import open_bundle


def raw(array, stem):
    array.tofile(f"{stem}.raw")
    return f"{stem}.raw"


def npy(array, stem):
    np.save(f"{stem}.npy", array)
    return f"{stem}.npy"


def npy_big_endian_fortran(array, stem):
    return npy(array.astype(array.dtype.newbyteorder(">"), order="F"), stem)


def npz(array, stem):
    np.savez(f"{stem}.npz", x=array)
    return f"{stem}.npz"


def npz_compressed_fortran(array, stem):
    np.savez_compressed(f"{stem}.npz", x=np.array(array, order="F"))
    return f"{stem}.npz"


def safetensors(array, stem):
    from safetensors.numpy import save_file

    save_file({"x": array}, f"{stem}.safetensors", metadata={"format": "np"})
    return f"{stem}.safetensors"


def sharded(array, stem):
    shard = safetensors(array, f"{stem}-00001-of-00001").rpartition("/")[2]
    with open(f"{stem}.safetensors.index.json", "w") as file:
        json.dump({"metadata": {"total_size": array.nbytes}, "weight_map": {"x": shard}}, file)
    return file.name


def torch(array, stem):
    import torch

    torch.save({"x": torch.from_numpy(array)}, f"{stem}.pt")
    return f"{stem}.pt"


def torch_legacy_bin(array, stem):
    import torch

    torch.save({"x": torch.from_numpy(array)}, f"{stem}.bin", _use_new_zipfile_serialization=False)
    return f"{stem}.bin"


def onnx_tensor(array, stem):
    import onnx

    onnx.save_tensor(onnx.numpy_helper.from_array(array, "x"), f"{stem}.pb")
    return f"{stem}.pb"


def onnx_typed_fields(array, stem):
    import onnx

    kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    onnx.save_tensor(onnx.helper.make_tensor("x", kind, array.shape, array.ravel()), f"{stem}.pb")
    return f"{stem}.pb"


def onnx_model_external(array, stem):
    import onnx

    graph = onnx.helper.make_graph([], "g", [], [], [onnx.numpy_helper.from_array(array, "x")])
    location = f"{stem}.data".rpartition("/")[2]
    model = onnx.helper.make_model(graph)
    onnx.save(model, f"{stem}.onnx", save_as_external_data=True, location=location, size_threshold=0)
    return f"{stem}.onnx:x"


def hdf5(array, stem, **options):
    import h5py

    with h5py.File(f"{stem}.h5", "w") as file:
        file.create_dataset("x", data=array, **options)
    return f"{stem}.h5"


def hdf5_compressed_big_endian(array, stem):
    chunks = tuple(min(2, length) for length in array.shape)
    return hdf5(array.astype(array.dtype.newbyteorder(">")), stem, chunks=chunks, compression="gzip")


def keras(array, stem):
    with zipfile.ZipFile(f"{stem}.keras", "w") as archive:
        archive.writestr("metadata.json", "{}")
        archive.write(hdf5(array, stem), "model.weights.h5")
    return f"{stem}.keras"


def tf_checkpoint(array, stem):
    import tensorflow as tf

    tf.raw_ops.SaveV2(prefix=str(stem), tensor_names=["x"], shape_and_slices=[""], tensors=[tf.constant(array)])
    return str(stem)


def polygraphy_results(runners):
    """The layout that Polygraphy 0.53 writes, from runner names to lists of dicts of arrays."""

    def packed(array):
        np.save(buffer := io.BytesIO(), array, allow_pickle=True)
        inner = {"array": base64.b64encode(buffer.getvalue()).decode(), "polygraphy_class": "ndarray"}
        return {"values": inner, "polygraphy_class": "LazyArray"}

    def iteration(runner, outputs):
        outputs = {name: packed(array) for name, array in outputs.items()}
        return {"outputs": outputs, "runtime": 0.25, "runner_name": runner, "polygraphy_class": "IterationResult"}

    results = [[runner, [iteration(runner, outputs) for outputs in runs]] for runner, runs in runners.items()]
    return json.dumps({"lst": results, "polygraphy_class": "RunResults"}, indent=4)


def polygraphy(array, stem):
    with open(f"{stem}.json", "w") as file:
        file.write(polygraphy_results({"onnxrt-runner-N0": [{"x": array}]}))
    return file.name


def json_lists(array, stem):
    with open(f"{stem}.json", "w") as file:
        json.dump(array.tolist(), file)
    return file.name


def csv(array, stem):
    with open(f"{stem}.csv", "w") as file:
        file.writelines(",".join(map(str, row)) + "\n" for row in array.reshape(-1, array.shape[-1]))
    return file.name


def capture(array, stem):
    from pathlib import Path

    from repro_audit.protocol.manifest import Manifest, Target
    from repro_audit.storage.capture import write_manifest
    from repro_audit.storage.values import as_tensor
    from repro_audit.storage.writer import TensorWriter

    entry = TensorWriter(Path(stem), "tensors").add("x", as_tensor(array))
    write_manifest(Path(stem), Manifest(format=1, tool="0", target=Target("suite"), tensors=[entry]))
    return str(stem)


UNTYPED = [raw, json_lists, csv]
TYPED = [
    *(npy, npy_big_endian_fortran, npz, npz_compressed_fortran, safetensors, sharded, torch, torch_legacy_bin),
    *(onnx_tensor, onnx_typed_fields, onnx_model_external, hdf5, hdf5_compressed_big_endian, keras, tf_checkpoint),
    *(polygraphy, capture),
]


def only(bundle):
    (tensor,) = bundle.tensors.values()
    return tensor


def contents(spec, *options):
    return {name: tensor.load().tolist() for name, tensor in open_bundle(str(spec), *options).tensors.items()}

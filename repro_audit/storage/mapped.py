"""A stored tensor as one array, without a copy of a large one in memory."""

import mmap

import numpy as np

from repro_audit.storage.tensor import CHUNK_BYTES, Array, FileTensor, Tensor, digest_of


def mapped(tensor: Tensor) -> Array:
    """As `Tensor.load`. Writes to the array never reach the file."""
    if not isinstance(tensor, FileTensor) or tensor.big_endian or tensor.nbytes <= CHUNK_BYTES:
        return tensor.load()
    # This reports a truncated file, which would crash whoever read the mapping.
    tensor.read(tensor.size - 1, tensor.size)
    with tensor.path.open("rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY, trackfd=False)
    values = np.frombuffer(memory, tensor.dtype.storage, tensor.size, tensor.offset)
    if tensor.stored_digest:
        tensor.verify(digest_of(values))
    return values.reshape(tensor.shape)

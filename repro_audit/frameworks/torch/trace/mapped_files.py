"""Knows the model files that torch has mapped privately, as safetensors and `torch.load(mmap=True)` do.

torch marks their memory just as it marks memory that it shares with NumPy, whose digest can never be remembered. But
only torch can reach a private mapping, and digesting all the weights at each use would cost as much as using them.
"""

import functools
import weakref
from typing import Any

import torch

from repro_audit.frameworks.torch.dispatch import hide_functions_from_dynamo


class MappedFiles:
    def __init__(self) -> None:
        # The addresses of each mapping that has not been written or handed out.
        self._unchanged: weakref.WeakKeyDictionary[Any, range] = weakref.WeakKeyDictionary()

    def watch(self) -> None:
        from_file, to_numpy = torch.UntypedStorage.from_file, torch.Tensor.numpy

        @functools.wraps(from_file)
        def mapping(*args: Any, **kwargs: Any) -> Any:
            storage = from_file(*args, **kwargs)
            # Only a mapping that is shared with other processes has a file name.
            if storage.filename is None:
                self._unchanged[storage] = range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
            return storage

        @functools.wraps(to_numpy)
        def handing_out(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            array = to_numpy(tensor, *args, **kwargs)
            if not torch.compiler.is_compiling() and self._unchanged:
                self.may_change(array.ctypes.data)
            return array

        torch.UntypedStorage.from_file, torch.Tensor.numpy = staticmethod(mapping), handing_out
        hide_functions_from_dynamo(handing_out)

    def is_unchanged(self, address: int) -> bool:
        return any(address in addresses for addresses in self._unchanged.values())

    def may_change(self, address: int) -> None:
        """The whole file is given up, since other tensors may lie over the same bytes."""
        for storage, addresses in list(self._unchanged.items()):
            if address in addresses:
                del self._unchanged[storage]

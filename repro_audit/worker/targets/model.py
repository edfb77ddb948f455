"""Model files: `.onnx`, `.pt2`, `.keras` and SavedModel folders."""

from contextlib import suppress
from pathlib import Path

from repro_audit.errors import AuditError, require
from repro_audit.floats.convert import decode, encode
from repro_audit.registry import FRAMEWORKS, model_framework
from repro_audit.storage.tensor import ArrayTensor, Tensor
from repro_audit.suite.inputs import draw
from repro_audit.worker.models import Port
from repro_audit.worker.targets.base import Workload
from repro_audit.worker.targets.feed import feed, read_inputs


class ModelWorkload(Workload):
    def run(self) -> None:
        path = Path(self.target.path)
        name = model_framework(path)
        assert name
        require(FRAMEWORKS[name].module, f"running {path}")
        with self.session.untimed():
            model = self.session.frameworks[name].load_model(path)
        self._ports = {port.name: port for port in model.ports}
        if self.session.job.describe_inputs:
            self.session.outputs.others |= {name: port.dtype.name for name, port in self._ports.items()}
            return
        sizes = (size for port in model.ports for size in port.shape or () if isinstance(size, str))
        self._open_sizes = list(dict.fromkeys(sizes))
        if unknown := self.target.dims.keys() - self._open_sizes:
            raise self._refusal(f"the model has no open dimension named {', '.join(sorted(unknown))}.")
        if not self.target.inputs:
            feed(self, self._generated(), model.call, model.keeps_layout)
            return
        given = read_inputs(self.session.job)
        ports = self._ports_of(given)
        inputs = {name: self._fitted(given[name], port) for name, port in ports.items()}
        feed(
            self,
            inputs,
            lambda batch: model.call({ports[name].name: batch[name] for name in ports}),
            model.keeps_layout,
        )

    def _generated(self) -> dict[str, Tensor]:
        inputs = {}
        for name, port in self._ports.items():
            shape = tuple(self._sizes(port))
            if port.shape is None or -1 in shape:
                flags = " ".join(f"--dim {size}=N" for size in self._open_sizes if size not in self.target.dims)
                raise self._refusal(
                    f"the shape of {name} is open. Give {flags + ', or ' if flags else ''}--input files."
                )
            inputs[name] = draw(name, shape, port.dtype, *_range_for(port))
        return inputs

    def _ports_of(self, given: dict[str, Tensor]) -> dict[str, Port]:
        """The model's input for each given name. An export often renames its only input, so that takes any name."""
        if len(given) == len(self._ports) == 1:
            return dict(zip(given, self._ports.values(), strict=True))
        if extra := given.keys() - self._ports.keys():
            raise self._refusal(f"the model has no input named {', '.join(sorted(extra))}.")
        if missing := self._ports.keys() - given.keys():
            raise self._refusal(f"no --input was given for {', '.join(sorted(missing))}.")
        return self._ports

    def _fitted(self, tensor: Tensor, port: Port) -> Tensor:
        stored, sizes = tensor.load(), self._sizes(port)
        # A flat file takes the model's shape, where that leaves at most one length to work out.
        if stored.ndim == 1 and len(sizes) > 1:
            with suppress(ValueError):
                stored = stored.reshape(sizes)
        fits = stored.ndim == len(sizes) and all(size in (-1, n) for size, n in zip(sizes, stored.shape, strict=True))
        if sizes and not fits:
            raise self._refusal(f"the input {port.name} has shape {list(tensor.shape)}, which does not fit.")
        if tensor.dtype == port.dtype:
            return ArrayTensor(stored, port.dtype)
        converted = encode(decode(stored, tensor.dtype), port.dtype)
        if encode(decode(converted, port.dtype), tensor.dtype).tobytes() != stored.tobytes():
            raise self._refusal(f"the input {port.name} is {tensor.dtype.name}, and converting it would round it.")
        return ArrayTensor(converted, port.dtype)

    def _sizes(self, port: Port) -> list[int]:
        """-1 where a length is still open."""
        return [self.target.dims.get(size, -1) if isinstance(size, str) else size for size in port.shape or ()]

    def _refusal(self, problem: str) -> AuditError:
        return AuditError(
            "\n  ".join((f"{problem}\nThe inputs of {self.target.path}:", *map(str, self._ports.values())))
        )


def _range_for(port: Port) -> tuple[float, float]:
    """Integers are often indexes, so they stay small, and masks let everything through."""
    name = port.name.lower()
    if "mask" in name and not port.dtype.inexact:
        return 1, 2
    if port.dtype.inexact:
        return -1, 1
    return (0, 100) if ("ids" in name or "token" in name) and "type" not in name else (0, 2)

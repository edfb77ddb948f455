"""For two captures of the op suite: which side of each difference is closer to the exact result."""

from collections.abc import Iterable, Sequence
from typing import Literal

from repro_audit.audit.accuracy.references import REFERENCES
from repro_audit.audit.accuracy.results import Closeness, Closer, Tally, Unit
from repro_audit.audit.accuracy.rounding_errors import differ
from repro_audit.audit.accuracy.sums import SUMS, ExactSums, exact_sums, tally_of_sums
from repro_audit.audit.accuracy.tallies import confirmed, tally_of
from repro_audit.floats.convert import decode, encode
from repro_audit.floats.formats import DTYPES
from repro_audit.storage.capture import DigestTensor
from repro_audit.storage.tensor import Array, Bundle, Tensor
from repro_audit.suite.catalog import case_named
from repro_audit.suite.op_definition import Case


def closer_sides(a: Bundle, b: Bundle, names: Iterable[str]) -> list[Closer]:
    """One verdict for each name whose op has a reference, and whose inputs both captures stored alike.

    An elementwise op is judged on the elements that differ, and a sum on all its outputs.
    The side with fewer lost values is closer; then the one with the smaller largest error; then fewer misrounded.
    """
    sums: dict[tuple[str, str], ExactSums] = {}
    verdicts = []
    for name in names:
        case = case_named(name)
        if not case or not case.op.exact or not (inputs := _shared_inputs(case, a, b)):
            continue
        outputs = [tensor for side in (a, b) if (tensor := side.tensors.get(name)) and _has_floats(tensor)]
        if len(outputs) < 2 or not (tallies := _tallies(case, inputs, outputs, sums)):
            continue
        ours, theirs = (
            Closeness(tally.max_error, tally.misrounded, tally.flushed + tally.special) for tally in tallies
        )
        unit: Unit = "scale ULP" if case.op.exact in SUMS else "ULP"
        verdicts.append(Closer(name, _side(ours, theirs), unit, ours, theirs))
    return verdicts


def _side(a: Closeness, b: Closeness) -> Literal["a", "b", "neither"]:
    first, second = ((side.lost, side.max_error or 0, side.misrounded) for side in (a, b))
    return "a" if first < second else "b" if second < first else "neither"


def _has_floats(tensor: Tensor) -> bool:
    return tensor.dtype.kind == "float" and not isinstance(tensor, DigestTensor)


def _shared_inputs(case: Case, a: Bundle, b: Bundle) -> list[Array]:
    inputs = []
    for operand in case.op.operands:
        ours, theirs = (side.inputs.get(operand.stored_as(case.dtype)) for side in (a, b))
        if not ours or not theirs or not _has_floats(ours) or ours.digest() != theirs.digest():
            return []
        if (ours.dtype.name, ours.shape) != (case.dtype, operand.shape):
            return []
        inputs.append(ours.load())
    return inputs


def _tallies(
    case: Case, inputs: list[Array], tensors: Sequence[Tensor], sums: dict[tuple[str, str], ExactSums]
) -> list[Tally]:
    """Nothing, if an output is not of the size that this version's op gives."""
    dtype, exact = DTYPES[case.dtype], case.op.exact
    outputs = [encode(decode(tensor.load(), tensor.dtype), dtype).ravel() for tensor in tensors]
    if exact in SUMS:
        if (key := (case.op.name, case.dtype)) not in sums:
            sums[key] = exact_sums(exact, inputs, dtype)
        fits = all(output.size == sums[key].high.size for output in outputs)
        return [tally_of_sums(sums[key], output, dtype) for output in outputs if fits]
    if any(output.size != inputs[0].size for output in outputs):
        return []
    reference, moved = REFERENCES[exact], differ(*outputs)
    inputs = [x[moved] for x in inputs]
    return [confirmed(tally_of(reference, inputs, dtype, y[moved], dtype), reference, dtype) for y in outputs]

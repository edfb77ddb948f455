"""Measures outputs that another device computed, from files."""

from collections.abc import Callable, Sequence

import numpy as np

from repro_audit.audit.accuracy.parallel import tally_in_chunks
from repro_audit.audit.accuracy.references import REFERENCES, Reference
from repro_audit.audit.accuracy.results import Accuracy, Gate, Measurement, Tally
from repro_audit.audit.accuracy.sums import SUMS, exact_sums, tally_of_sums
from repro_audit.audit.accuracy.tallies import confirmed, tally_of
from repro_audit.errors import AuditError
from repro_audit.floats.convert import decode
from repro_audit.floats.formats import DTYPES, DType
from repro_audit.storage.readers import ReadOptions, open_all
from repro_audit.storage.tensor import Bundle, Tensor


def measure_dump(
    reference: str,
    inputs: Sequence[str],
    outputs: str,
    dtype: DType | None = None,
    gate: Gate | None = None,
    progress: Callable[[str], None] = lambda message: None,
) -> Accuracy:
    """`dtype` is that of headerless files. Errors are in ULPs of the outputs' format."""
    arity = SUMS[reference].arity if reference in SUMS else REFERENCES[reference].arity
    if len(inputs) != arity:
        raise AuditError(f"{reference} takes {arity} operand{'s' * (arity > 1)}: give --inputs once for each.")
    # Files opened together lend each other their shapes, which only suits an elementwise op.
    groups = [[path] for path in (*inputs, outputs)] if reference in SUMS else [[*inputs, outputs]]
    bundles = [bundle for group in groups for bundle in open_all(group, ReadOptions(dtype))]
    *operands, result = map(_only_tensor, bundles)
    if result.dtype.kind != "float":
        raise AuditError(f"{outputs} holds {result.dtype.name} values, and errors are measured in a float format.")
    if len({operand.dtype for operand in operands}) > 1:
        raise AuditError(f"{' and '.join(inputs)} have different dtypes. Store both operands in one format.")
    if reference in SUMS:
        exact = exact_sums(reference, [operand.load() for operand in operands], operands[0].dtype)
        if exact.high.size != result.size:
            raise AuditError(f"{outputs} holds {result.size:,} values, and this {reference} gives {exact.high.size:,}.")
        tally = tally_of_sums(exact, result.load(), result.dtype)
    else:
        for path, operand in zip(inputs, operands, strict=True):
            if operand.shape != result.shape:
                raise AuditError(
                    f"{path} has shape {list(operand.shape)} and {outputs} has {list(result.shape)}.\n"
                    "There must be one output for each input. Check --dtype, and that neither file is truncated."
                )
        tally = _elementwise(REFERENCES[reference], operands, result, progress)
    measurement = Measurement(reference, "dump", result.dtype.name, tally, "scale ULP" if reference in SUMS else "ULP")
    return Accuracy([measurement], gate, notes=[note for bundle in bundles for note in bundle.notes])


def _only_tensor(bundle: Bundle) -> Tensor:
    if len(bundle.tensors) != 1:
        names = ", ".join(list(bundle.tensors)[:10]) or "none"
        raise AuditError(f"pick one tensor of {bundle.label}, as in {bundle.label}:NAME. It holds: {names}.")
    (tensor,) = bundle.tensors.values()
    if not tensor.size or tensor.dtype.kind == "complex":
        raise AuditError(f"{bundle.label} holds no real numbers, so there is nothing to measure.")
    if tensor.stored_digest:
        tensor.digest()
    return tensor


def _elementwise(
    reference: Reference, operands: Sequence[Tensor], result: Tensor, progress: Callable[[str], None]
) -> Tally:
    given = operands[0].dtype

    def chunk(start: int, stop: int) -> Tally:
        inputs = [operand.read(start, stop) for operand in operands]
        order = np.argsort(decode(inputs[0], given))
        # Integers are their own values, and none of them is subnormal.
        held_as = given if given.inexact else DTYPES["float64"]
        return tally_of(reference, [x[order] for x in inputs], held_as, result.read(start, stop)[order], result.dtype)

    tally = tally_in_chunks(chunk, result.size, result.dtype, lambda done: progress(f"{reference.name}: {done:.0%}"))
    return confirmed(tally, reference, result.dtype)

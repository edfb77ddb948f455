"""Links each step to those that made its inputs, marks where an Inf or a NaN first appears, and has it written."""

from collections.abc import Callable, Iterable, Sequence

from repro_audit.floats.formats import DTYPES
from repro_audit.protocol.digests import new_hasher
from repro_audit.protocol.trace import Step
from repro_audit.storage.tensor import Array, ArrayTensor
from repro_audit.worker.trace.step_facts import Specials, short_digest
from repro_audit.worker.trace.writer import Form, TraceWriter

REMEMBERED_VALUES = 20_000

# The digest of each input, and the step that made it where the hook knows better than the digest can tell.
Inputs = Iterable[tuple[str, int | None]]


class StepLog:
    def __init__(self, writer: TraceWriter, rank: int | None) -> None:
        # How many steps have been added.
        self.count = 0
        self._writer = writer
        self._rank = rank
        self._all_outputs, self._output_count = new_hasher(), 0
        self._unhashed: list[str] = []
        # The steps that made the latest values. When the first table is full, it replaces the second.
        self._producers: dict[str, int] = {}
        self._older_producers: dict[str, int] = {}
        self._nan_places: set[object] = set()
        self._inf_places: set[object] = set()

    def add(self, step: Step, inputs: Inputs, found: Specials, given: Callable[[], Specials]) -> None:
        self.prepare(step, inputs, found, given)
        self.write(step, ())

    def add_plain(self, form: Form, args: str, inputs: Inputs, outputs: tuple[str, ...]) -> None:
        digests, parents = self._linked(inputs)
        self._writer.add_plain(form, args, digests, parents, outputs)
        self._unhashed += outputs
        self._advance(outputs)

    def prepare(self, step: Step, inputs: Inputs, found: Specials, given: Callable[[], Specials]) -> None:
        """`found` is of the step's outputs, and `given` of its inputs."""
        step.rank = self._rank
        step.inputs, step.parents = self._linked(inputs)
        if step.inputs and any(found):
            self._mark_specials(step, found, given)

    def write(self, step: Step, replacements: Sequence[Array | None]) -> None:
        outputs = [output.digest for output in step.outputs]
        self._unhashed += outputs
        for position, new in enumerate(replacements, -len(outputs)):
            if new is not None:
                self._unhashed[position] = short_digest(ArrayTensor(new.ravel().view("uint8"), DTYPES["uint8"]))
        self._writer.add(step)
        self._advance(outputs)

    def all_outputs(self) -> tuple[int, str]:
        """How many outputs the steps have had, and one digest of them all."""
        self._hash_outputs()
        return self._output_count, self._all_outputs.hexdigest()

    def _linked(self, inputs: Inputs) -> tuple[list[str], list[int]]:
        digests, parents, position = [], [], self.count
        for digest, producer in inputs:
            if producer is None:
                producer = self._producers.get(digest, self._older_producers.get(digest, position))
            digests.append(digest)
            parents.append(position - producer)
        return digests, parents

    def _advance(self, outputs: Sequence[str]) -> None:
        for digest in outputs:
            self._producers[digest] = self.count
        self.count += 1
        if len(self._producers) > REMEMBERED_VALUES:
            self._producers, self._older_producers = {}, self._producers
        if len(self._unhashed) > 1000:
            self._hash_outputs()

    def _mark_specials(self, step: Step, found: Specials, given: Callable[[], Specials]) -> None:
        """Each place is marked once. An Inf that both runs have, as in a mask, must not hide a later overflow."""
        nan = found[0] and step.place not in self._nan_places and "nan" not in step.args
        inf = found[1] and step.place not in self._inf_places and "inf" not in step.args
        if step.kind != "opaque" and (nan or inf):
            given_nan, given_inf = given()
            step.first_nan, step.first_inf = nan and not given_nan, inf and not given_inf
            self._nan_places.update([step.place] * step.first_nan)
            self._inf_places.update([step.place] * step.first_inf)

    def _hash_outputs(self) -> None:
        self._all_outputs.update("".join(self._unhashed).encode())
        self._output_count += len(self._unhashed)
        self._unhashed.clear()

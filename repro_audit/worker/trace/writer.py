"""Writes a trace's steps in blocks, each one a gzip member, and the index that goes with them."""

import functools
import gzip
import operator
from dataclasses import replace
from json.encoder import encode_basestring_ascii
from pathlib import Path
from typing import Any

from repro_audit.protocol import trace_index
from repro_audit.protocol.digests import new_hasher
from repro_audit.protocol.manifest import Entry
from repro_audit.protocol.records import fields_of, to_json
from repro_audit.protocol.trace import Output, Step

BLOCK_STEPS = 2048
# A shorter trace is decoded so quickly that it keeps no index.
INDEXED_FROM = 10 * BLOCK_STEPS

_REPEATING = [name for name in Step.__dataclass_fields__ if name not in ("args", "inputs", "parents", "outputs")]
_repeating = operator.attrgetter(*_REPEATING)


class Form:
    """All of a plain step but its arguments and digests. A program has few forms, so each is turned into text once."""

    __slots__ = ("_step", "key", "op", "outputs", "rank", "start")

    def __init__(self, step: Step) -> None:
        """The outputs of `step` give the dtypes and shapes."""
        self._step, self.op, self.rank = step, step.op, step.rank
        self.key = trace_index.form_key(step)
        self.start = _start(_repeating(step))
        outputs = ",".join(_output(Output("%s", output.dtype, output.shape)) for output in step.outputs)
        # The end of the line, to be formatted with the outputs' digests.
        self.outputs = f',"outputs":[{outputs}]}}\n' if outputs else "}\n"

    def step(self, args: str, outputs: tuple[str, ...]) -> Step:
        """A step of this form, for when it has more to record."""
        pairs = zip(outputs, self._step.outputs, strict=True)
        return replace(self._step, args=args, outputs=[replace(output, digest=digest) for digest, output in pairs])


class TraceWriter:
    """It keeps no file open, so a forked child has no buffer to flush into the parent's."""

    def __init__(self, path: Path, index: Path | None) -> None:
        self._path = path
        self._index = index
        self._lines: list[str] = []
        self._columns = trace_index.IndexBuilder()
        self._written = 0
        self._trace_hasher, self._index_hasher = new_hasher(), new_hasher(trace_index.VERSION)

    def add(self, step: Step) -> None:
        self._lines.append(_line(step))
        self._columns.add(step)
        if len(self._lines) == BLOCK_STEPS:
            self._flush()

    def add_plain(self, form: Form, args: str, inputs: list[str], parents: list[int], outputs: tuple[str, ...]) -> None:
        """Write what `add` would for this step, without making a `Step`. `args` is ASCII."""
        text = f'{form.start},"args":{encode_basestring_ascii(args)}' if args else form.start
        if inputs:
            digests = '","'.join(inputs)
            text = f'{text},"inputs":["{digests}"],"parents":{parents}'
        self._lines.append(text + form.outputs % outputs)
        columns, rank = self._columns, form.rank
        call = trace_index.call_key(form.op, args, rank)
        columns.rows.append((call, form.key, len(inputs), len(outputs), -1 if rank is None else rank, 0))
        columns.inputs += inputs
        columns.backs += parents
        columns.outputs += outputs
        if len(self._lines) == BLOCK_STEPS:
            self._flush()

    def close(self) -> Entry:
        self._flush()
        digest = self._trace_hasher.hexdigest()
        if self._index and self._written < INDEXED_FROM:
            self._index.unlink()
        elif self._index:
            # The checksum ties the index to this trace.
            self._index_hasher.update(digest.encode())
            _append(self._index, self._index_hasher.hexdigest().encode())
        return Entry("trace", "uint8", (self._path.stat().st_size,), digest, self._path.name)

    def _flush(self) -> None:
        lines, columns = self._lines, self._columns
        self._lines, self._columns = [], trace_index.IndexBuilder()
        member = gzip.compress("".join(lines).encode(), compresslevel=1, mtime=0)
        _append(self._path, member)
        self._trace_hasher.update(member)
        self._written += len(lines)
        if self._index:
            block = trace_index.block_bytes(columns.index(), len(member))
            _append(self._index, block)
            self._index_hasher.update(block)


def _append(path: Path, data: bytes) -> None:
    with path.open("ab") as file:
        file.write(data)


def _line(step: Step) -> str:
    """The step as JSON. Most steps differ from an earlier one only in the fields that are formatted here."""
    if step.gap or step.inside or not step.args.isascii():
        return to_json(step).decode() + "\n"
    text = _start(_repeating(step))
    if step.args:
        text += f',"args":{encode_basestring_ascii(step.args)}'
    if step.inputs:
        inputs = '","'.join(step.inputs)
        text += f',"inputs":["{inputs}"],"parents":{step.parents}'
    if step.outputs:
        text += f',"outputs":[{",".join(map(_output, step.outputs))}]'
    return text + "}\n"


@functools.lru_cache(maxsize=4096)
def _start(values: tuple[Any, ...]) -> str:
    return to_json(Step(**dict(zip(_REPEATING, values, strict=True)))).decode()[:-1]


def _output(output: Output) -> str:
    if output.name or output.unordered or output.part_of or output.offset is not None:
        return to_json(fields_of(output)).decode()
    return f'{{"digest":"{output.digest}","dtype":"{output.dtype}","shape":{list(output.shape)}}}'

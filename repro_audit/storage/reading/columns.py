"""The columns of tables. Against a lone tensor, the columns of numbers in a CSV file stand as one matrix."""

import re

import numpy as np

from repro_audit.storage.data_frames import INDEX_NAME
from repro_audit.storage.reading.numbers import Numbers
from repro_audit.storage.reading.text_tensor import Matrix, TextTensor
from repro_audit.storage.tensor import Bundle, Tensor
from repro_audit.storage.values import BARE_NAME

# A first line like `1.0x`, `loss=0.5` or `tensor(1)` is more likely a result than a title.
LOOKS_LIKE_A_RESULT = re.compile(r"^[+-]?\d*\.\d|[=:(]\s*[+-]?(\d|nan|inf)")


class TextColumn(TextTensor):
    is_column = True

    def __init__(self, numbers: Numbers, file: str, title: str, table: list[TextColumn]) -> None:
        """`table` lists all the columns of numbers in the file, in order."""
        super().__init__(numbers, (len(numbers.values),), f"{file}:{title}")
        self.file = file
        self.title = title
        self.table = table

    def numbers_the_rows(self) -> bool:
        """R writes the row numbers, from 1, as an untitled first column."""
        return self.title == INDEX_NAME and np.array_equal(self.load(), np.arange(1, self.size + 1))


def join_columns(bundle: Bundle, others: list[Bundle], always: bool) -> None:
    """Replace a table's columns by one matrix where another side has one tensor in that place, or `always`."""
    prefixes = {
        name.removesuffix(tensor.title): tensor.table
        for name, tensor in bundle.tensors.items()
        if isinstance(tensor, TextColumn) and tensor is tensor.table[0] and not bundle.bare
    }
    for prefix, table in prefixes.items():
        name = prefix.removesuffix(":")
        if not (always or any(_has_one_tensor(other, name, bundle.tensors) for other in others)):
            continue
        for column in table:
            del bundle.tensors[prefix + column.title]
        columns = [column for column in table if not column.numbers_the_rows()] or table
        matrix = Matrix(Numbers.side_by_side([column.numbers for column in columns]), len(columns), table[0].file)
        bundle.tensors[name or BARE_NAME] = matrix
        bundle.bare = not name
        if results := [column.title for column in columns if LOOKS_LIKE_A_RESULT.search(column.title)]:
            bundle.others[f"{prefix}(titles)"] = repr(results)
        if not always:
            bundle.notes.append(f"{table[0].file}: its titles are not compared, since the other side has none.")


def _has_one_tensor(side: Bundle, name: str, own: dict[str, Tensor]) -> bool:
    """`name` is the table's path in a folder, or empty for a table that was opened by itself."""
    if name:
        return name in side.tensors
    if len(side.tensors) != 1:
        return False
    ((only, tensor),) = side.tensors.items()
    return not tensor.is_column and (side.bare or only not in own)

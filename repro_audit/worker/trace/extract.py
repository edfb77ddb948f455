"""Saves one step as source code and data that need only its framework."""

import textwrap
from pathlib import Path

# It defines `compute()`, which returns a list of NumPy arrays. `HERE` is the folder with the data.
SOURCE = "step.py"


def save_source(folder: Path, imports: str, body: str) -> None:
    (folder / SOURCE).write_text(f"def compute():\n{textwrap.indent(f'{imports}{chr(10) * 2}{body}', '    ')}\n")

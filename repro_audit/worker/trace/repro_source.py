"""Saves one step as source code and data that need only its framework."""

import textwrap
from pathlib import Path

# It defines `compute()`, which returns a list of NumPy arrays. `HERE` is the folder with the data.
SOURCE = "step.py"
# Holds the name of the framework whose settings the source needs.
FRAMEWORK = "framework"


def save_source(folder: Path, framework: str, imports: str, body: str) -> None:
    (folder / FRAMEWORK).write_text(framework)
    (folder / SOURCE).write_text(f"def compute():\n{textwrap.indent(f'{imports}{chr(10) * 2}{body}', '    ')}\n")

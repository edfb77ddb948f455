"""In a revision's copy, large untracked files and folders are links to the user's own. A write gets a copy first.

The parent does this for every process of the run where the kernel reports writes, and the worker for Python's own.
"""

import os
from typing import Any

from repro_audit.protocol.job import Checkout


def detach_before_writing(checkout: Checkout, event: str, args: tuple[Any, ...]) -> None:
    """An audit hook."""
    if event == "open" and not isinstance(args[0], int) and args[2] & (os.O_WRONLY | os.O_RDWR):
        detach(checkout, args[0], with_contents=not args[2] & os.O_TRUNC)
    elif event == "shutil.rmtree":
        # It deletes through handles on folders, which would be the user's own.
        detach(checkout, args[0], with_contents=True)
    elif event in ("os.mkdir", "os.remove", "os.rmdir", "os.rename"):
        for path in args[: 2 if event == "os.rename" else 1]:
            detach(checkout, os.path.dirname(os.path.abspath(path)), with_contents=True)


def detach(checkout: Checkout, given: Any, with_contents: bool) -> None:
    """Each linked folder on the way to this path becomes a folder of links."""
    path = checkout.copy
    steps = os.path.relpath(os.fsdecode(given), path).split(os.sep)
    for number, step in enumerate(steps if steps[0] != os.pardir else (), 1):
        path = os.path.join(path, step)
        original = os.readlink(path) if os.path.islink(path) else ""
        if original.startswith(checkout.copy + os.sep):
            # This is one of the user's own links, and what it leads to may be one of ours.
            detach(checkout, os.path.join(original, *steps[number:]), with_contents)
            return
        if not original.startswith(checkout.project + os.sep):
            continue
        os.unlink(path)
        if os.path.isdir(original):
            os.mkdir(path)
            for name in os.listdir(original):
                os.symlink(os.path.join(original, name), os.path.join(path, name))
        elif with_contents:
            import shutil

            shutil.copy2(original, path)

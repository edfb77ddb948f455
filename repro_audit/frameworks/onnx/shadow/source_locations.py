"""The source lines of a node: those that its exporter recorded, or the one that made it."""

import functools
import linecache
import re
import sys
import traceback
from typing import Any

from repro_audit.protocol.shadow import Place
from repro_audit.registry import FRAMEWORKS
from repro_audit.worker.shadow.source_locations import source_of
from repro_audit.worker.user_code import is_plumbing, is_users

# A Python traceback, whose innermost frame comes last, and TorchScript's form, whose innermost frame comes first.
_TRACEBACK_FRAME = re.compile(r'File "(.+?)", line (\d+)')
_SCRIPT_FRAME = re.compile(r"^(.+\.py)\((\d+)\): ", re.MULTILINE)
_LIBRARY = re.compile(r"[/\\](site|dist)-packages[/\\]|^<")
_WRAPPERS = [module.replace(".", r"[/\\]") for spec in FRAMEWORKS.values() for module in spec.op_wrappers]
_PASSES_OPS_ON = re.compile("|".join((*_WRAPPERS, "^<")))
# By a node's op type and outputs.
_made_at: dict[tuple[str, ...], str] = {}


def watch_nodes() -> None:
    """Note the line of each node that the program builds by hand."""
    helper: Any = sys.modules["onnx.helper"]
    make_node = helper.make_node

    @functools.wraps(make_node)
    def watched(*args: Any, **kwargs: Any) -> Any:
        node, caller = make_node(*args, **kwargs), sys._getframe(1)
        if is_users(caller.f_code.co_filename):
            lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(caller)]
            # One function of the program often makes all the nodes, so the line that names the op says more.
            naming = (each for each in lines if is_users(each[0]) and node.op_type in linecache.getline(*each))
            _made_at[(node.op_type, *node.output)] = source_of(*next(naming, lines[0]))
        return node

    helper.make_node = watched


def place_of(node: Any, caller: Place) -> Place:
    """`caller` is the line that runs the session, which stands in if the exporter recorded none of the user's."""
    text = "\n".join((node.doc_string, *(entry.value for entry in node.metadata_props if "stack_trace" in entry.key)))
    name, inner = node.name or next(filter(None, node.output), ""), ""
    for filename, line in _TRACEBACK_FRAME.findall(text)[::-1] or _SCRIPT_FRAME.findall(text):
        if is_plumbing(filename):
            continue
        # The file need not exist here, since the model may have been exported on another machine.
        if not _LIBRARY.search(filename):
            return Place(source_of(filename, int(line)), inner, name)
        if not (inner or _PASSES_OPS_ON.search(filename)):
            inner = source_of(filename, int(line))
    return Place(caller.source, inner, name, made_at=_made_at.get((node.op_type, *node.output), ""))

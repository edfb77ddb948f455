"""Delivers the lines that run in the user's code, and the returns from it.

From Python 3.13 this uses `sys.monitoring`, under which other code runs at full speed. `sys.settrace` slows every call,
but before 3.13 only its callbacks can change a function's locals, which a replay has to do.
"""

import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

# Neither of the ids that Python reserves for debuggers, coverage, profilers and optimisers.
_TOOL = 4

Handler = Callable[[FrameType, bool, Any], None]


class Events:
    """`handler(frame, returned, value)` is called before each line of the wanted code, and as it returns or yields."""

    def __init__(self, is_wanted: Callable[[CodeType], bool], handler: Handler) -> None:
        self._is_wanted = is_wanted
        self._handler = handler
        self._stopped = False
        self._monitoring: Any = getattr(sys, "monitoring", None) if sys.hexversion >= 0x030D0000 else None

    def start(self) -> None:
        if not (monitoring := self._monitoring):
            threading.settrace(self._on_call)
            sys.settrace(self._on_call)
            return
        events = monitoring.events
        monitoring.use_tool_id(_TOOL, "repro-audit")
        monitoring.register_callback(_TOOL, events.PY_START, self._on_start)
        monitoring.register_callback(_TOOL, events.LINE, self._on_line)
        monitoring.register_callback(_TOOL, events.PY_UNWIND, self._on_unwind)
        for event in (events.PY_RETURN, events.PY_YIELD):
            monitoring.register_callback(_TOOL, event, self._on_return)
        monitoring.set_events(_TOOL, events.PY_START | events.PY_UNWIND)

    def stop(self) -> None:
        self._stopped = True
        if not self._monitoring:
            threading.settrace(None)
            sys.settrace(None)

    def _on_start(self, code: CodeType, offset: int) -> object:
        if self._is_wanted(code):
            events = self._monitoring.events
            self._monitoring.set_local_events(_TOOL, code, events.LINE | events.PY_RETURN | events.PY_YIELD)
            # Once this event is disabled, Python reports no line for a body that is on the line of its `def`.
            if len({line for *_, line in code.co_lines() if line}) == 1:
                return None
        return self._monitoring.DISABLE

    def _on_line(self, code: CodeType, line: int) -> object:
        if self._stopped:
            return self._monitoring.DISABLE
        self._handler(sys._getframe(1), False, None)
        return None

    def _on_return(self, code: CodeType, offset: int, value: object) -> None:
        if not self._stopped:
            self._handler(sys._getframe(1), True, value)

    def _on_unwind(self, code: CodeType, offset: int, error: BaseException) -> None:
        if not self._stopped and self._is_wanted(code):
            self._handler(sys._getframe(1), True, None)

    def _on_call(self, frame: FrameType, event: str, value: object) -> Any:
        return self._on_event if self._is_wanted(frame.f_code) and not self._stopped else None

    def _on_event(self, frame: FrameType, event: str, value: object) -> Any:
        if event != "exception" and not self._stopped:
            self._handler(frame, event == "return", value)
        return self._on_event


# The code that Python calls directly, which a compiler of Python must not try to compile.
CALLBACKS = [member.__code__ for name, member in vars(Events).items() if name.startswith("_on_")]

"""What a script's source shows of its output as a whole, apart from the values in single lines."""

import ast
import functools
import re

from repro_audit.results.printed.clock_flow import ClockFlow
from repro_audit.results.printed.name_flow import NameFlow, Reach, called_name, name_of

# Names under which a program reads something of its machine, its libraries or its process.
_MACHINE = re.compile(
    r"_*version_*|version_\w+|(?:get|\w+_)_?version|platform|uname|\w*cpu_count|\w*getaffinity|"
    r"get_\w*threads|threadpool_info|NUMBA_\w+|thread_pool_size|\w*get(?:p?pid|host\w+|sockname|_ident|_native_id)|"
    r"pid|ident|native_id|run_id|job_id|\w*lineno|urandom|uuid\d|token_\w+"
)
_MACHINE_VARIABLE = re.compile(r"[A-Z_]*(?:THREADS|CPUS|JOB_?ID|RUN_ID|VERSION)[A-Z_]*")
_DRAWS = ("choice", "choices", "sample", "randint", "randrange", "getrandbits", "random")


class Habits:
    def __init__(self, names: NameFlow, clock: ClockFlow) -> None:
        self._names, self._clock = names, clock
        called = set(map(called_name, names.calls))
        self._is_seeded = any("seed" in name for name in called)
        self.takes_addresses = bool(called & {"id", "data_ptr", "addressof"})
        self.reads_pid = "getpid" in called
        self.machine = Reach(names, self._reads_machine)

    @functools.cached_property
    def names_folder_at_random(self) -> bool:
        draws = Reach(self._names, self._draws_unseeded)
        return any(draws.includes(call) for call in self._names.calls if called_name(call) in ("mkdir", "makedirs"))

    @functools.cached_property
    def redraws_by_the_clock(self) -> bool:
        """Whether it depends on time which states of a line are drawn, as in `if now - last > 0.1: print("\\r...")`."""
        drawing = {name: function for name, function in self._names.own.items() if _redraws(function)}
        for node in self._names.nodes:
            if isinstance(node, ast.If | ast.While) and self._is_timed(node):
                inside = list(ast.walk(node))
                calls_one = any(called_name(call) in drawing for call in inside if isinstance(call, ast.Call))
                is_guard = isinstance(node.body[-1], ast.Return) and any(node in each.body for each in drawing.values())
                if _redraws(node) or calls_one or is_guard:
                    return True
        return False

    def _is_timed(self, node: ast.If | ast.While) -> bool:
        polls = isinstance(node, ast.While) and any(name_of(each) == "sleep" for each in ast.walk(node))
        return polls or self._clock.may_be_clock(node.test)

    def _reads_machine(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Constant):
            return isinstance(node.value, str) and bool(_MACHINE_VARIABLE.fullmatch(node.value))
        # A variable of the script's own, such as `version`, is followed to what it was given.
        name = self._names.original(node) if isinstance(node, ast.Attribute | ast.Name) else ""
        is_own = isinstance(node, ast.Name) and name in self._names.values
        return (bool(_MACHINE.fullmatch(name)) and not is_own) or self._draws_unseeded(node)

    def _draws_unseeded(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.Call):
            return False
        owner, name = self._names.owner(node), called_name(node)
        return owner == "secrets" or name == "urandom" or (owner == "random" and name in _DRAWS and not self._is_seeded)


def _redraws(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Constant) and "\r" in str(each.value) for each in ast.walk(node))

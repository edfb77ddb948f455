"""What a framework's `spec.py` declares. Loading a spec imports neither the framework nor NumPy."""

import importlib
import importlib.util
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from repro_audit.interface.setting import Meaning, Setting, Variables
from repro_audit.protocol.manifest import Settings, Target


class Launch(NamedTuple):
    """A worker that is about to start."""

    target: Target
    # "cpu", "cuda", "cuda:N", or empty if the workload chooses.
    device: str

    @property
    def hides_gpus(self) -> bool:
        """The suite and model files run on the CPU unless a device is named. The user's own code chooses for itself."""
        return self.device == "cpu" or not (self.device or self.target.is_users_code)


class FrameworkSpec(NamedTuple):
    # Also the name of its folder.
    name: str
    title: str
    module: str
    # What to give to pip, separated by spaces. Each is also the name of a module.
    package: str
    # By key, with `passes.NAME` for every pass.
    meanings: Mapping[str, Meaning]
    # The modules that its switches use, by the name that they use. The first is the framework itself.
    switch_modules: Mapping[str, str]
    aliases: tuple[str, ...] = ()
    # Every workload has it loaded, so it speaks for a workload only where no other framework does.
    always_loaded: bool = False
    # Other modules that come with it. Their versions are recorded, and their objects hold state that Python cannot see.
    companions: tuple[str, ...] = ()
    # Parts of the paths of the code that it generates, which is not the user's.
    generated_paths: tuple[str, ...] = ()
    # How the names of its modules start, for those that only pass an op on. Their lines say nothing about the op.
    op_wrappers: tuple[str, ...] = ()
    # By module: the "module:function" that a shadowed run calls after its import, which may come before `module`'s.
    shadow_watchers: Mapping[str, str] = {}
    # Its launchers, each with the arguments that make it start a whole command line.
    launchers: Mapping[str, tuple[str, ...]] = {}

    # The model files that it runs: by suffix, or by a file that marks a folder as one.
    model_suffixes: tuple[str, ...] = ()
    model_markers: tuple[str, ...] = ()

    # The settings that it adds to the table. Two frameworks may add the same row.
    settings: tuple[Setting, ...] = ()
    # Its graph rewrites. Those that are known to change arithmetic come first, since `explain` searches in this order.
    passes: tuple[str, ...] = ()
    # What a switch may need, each with the words for its absence. The fact NAME.compiler lists the compilers that ran.
    needs: Mapping[str, str] = {}
    # Whether the settings leave TF32 to a GPU that has it.
    native_tf32: Callable[[Settings], bool] = lambda settings: False
    # Its folder has `exact/enable.py`. Under `arithmetic=exact`, the others run only the op suite, on the host.
    has_exact_ops: bool = False

    # Variables that can move its numbers, by whole name, because a prefix would also let in tokens and addresses.
    recorded_variables: tuple[str, ...] = ()
    # Variables that hold a list of flags, with their separators. Ours are added to the user's.
    flag_lists: Mapping[str, str] = {}
    # Variables that force one machine's kernels, and so are removed for an emulated CPU.
    host_variables: tuple[str, ...] = ()
    # Variables that every worker gets, such as those that turn telemetry off.
    quiet_variables: Variables = {}  # noqa: RUF012
    launch_variables: Callable[[Launch], Variables] = lambda launch: {}
    # From the settings and the end of a crashed worker's log: the setting that it could not take, and what to do.
    crash_hint: Callable[[Settings, str], str] = lambda settings, log: ""
    # What QEMU gets wrong in it, by the text in `qemu --version` that marks the affected releases.
    emulator_defects: Mapping[str, str] = {}

    # For `profile export`: the lines that follow the switches, where they fall short of a worker, and how to compile.
    export_lines: Callable[[Settings], list[str]] = lambda settings: []
    export_notes: Callable[[Settings], list[str]] = lambda settings: []
    compile_advice: str = ""
    # Its member of SOL's `Determinism`, if SOL supports it, and other ways to hand SOL the result.
    sol_member: str = ""
    sol_usage: tuple[str, ...] = ()
    # The vendors whose export uses it when no framework is named.
    default_for: tuple[str, ...] = ()

    def load(self, part: str) -> Any:
        """One of the modules in its folder, such as `runtime`."""
        return importlib.import_module(f"repro_audit.frameworks.{self.name}.{part}")

    def has(self, part: str) -> bool:
        return importlib.util.find_spec(f"repro_audit.frameworks.{self.name}.{part}") is not None

    def is_installed(self) -> bool:
        return all(map(importlib.util.find_spec, self.package.split()))

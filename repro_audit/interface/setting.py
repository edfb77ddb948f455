"""What a setting is, and what it means in one framework."""

import enum
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from repro_audit.protocol.manifest import Settings, Value

# Changes to the environment. None removes a variable.
Variables = dict[str, str | None]
# The `environment` of a manifest.
Facts = Mapping[str, str]

ISA_LEVELS = ("baseline", "avx2", "native")
# The one need that is not a compiler. See `Switch.needs`.
CUDA = "cuda"


class Choice(NamedTuple):
    """One setting of a run, with the others beside it."""

    key: str
    settings: Settings

    @property
    def value(self) -> Value:
        return self.settings[self.key]


class Setting(NamedTuple):
    """All that is true of a setting in every framework."""

    key: str
    values: type | range | tuple[str, ...]
    summary: str
    # The value that asks for no change in a framework that cannot make one.
    neutral: Value | None = None
    # The value that takes this source of difference away, whatever the other side chose.
    strict: Value | None = None
    # How a run behaves when the key is not set, where that is not the neutral value.
    usual: Value | None = None
    # The values that `sweep` tries.
    sweep: tuple[Value, ...] = ()
    # Other spellings of the values.
    aliases: Mapping[str, str] = {}
    # For a value, the other settings that it cannot be combined with.
    conflicts: Mapping[Value, Settings] = {}
    # The variables that it sets whatever the framework, for libraries that several use.
    variables: Callable[[Choice], Variables] = lambda choice: {}
    # What it means for the whole process, if anything.
    process: str = ""
    # The value that the whole process behaved as, from a run's manifest. See `Meaning.observed`.
    observed: Callable[[Facts], Value | None] = lambda facts: None
    # Set where repro-audit does it around the workload: what it does there, for exports to say.
    wrapper: str = ""
    needs_inputs: bool = False
    # False where it acts on a workload's inputs, outputs or graphs, which the probes of a numerical class lack.
    probed: bool = True
    # It is a promise about every op. A run is refused unless one framework carried it out, and none went against it.
    binding: bool = False


class Switch(NamedTuple):
    """A run-time switch, as Python source. The worker runs it and `profile export` prints it, so the two agree."""

    # A key of `FrameworkSpec.switch_modules`. The switch is applied as soon as that module is imported.
    module: str
    write: str
    # An expression that gives `expected` for as long as the switch holds. Empty if there is no getter.
    read: str = ""
    expected: object = None
    # What has to be in use for the switch to matter: CUDA, or a key of `FrameworkSpec.needs`.
    needs: str = ""
    # A new thread starts without it.
    per_thread: bool = False
    # What the worker runs instead of `write`, where a private interface is faster or reaches further.
    in_worker: str = ""
    # MODULE:NAME of the functions that change it. It is read after each call, so that a temporary change is seen.
    setters: tuple[str, ...] = ()


class Way(enum.Enum):
    """How a setting is carried out in a framework."""

    NATIVE = enum.auto()
    # repro-audit replaces the ops, where the device does not do it.
    EMULATED = enum.auto()
    # Emulated, but only the op suite's ops can be intercepted.
    SUITE_ONLY = enum.auto()
    # The framework computes what the key is about, and has no way to change it.
    UNSUPPORTED = enum.auto()


class Meaning(NamedTuple):
    """What a setting does in one framework. A framework with no meaning for a key has nothing for it to act on."""

    text: str
    switches: Callable[[Choice], list[Switch]] = lambda choice: []
    variables: Callable[[Choice], Variables] = lambda choice: {}
    way: Way = Way.NATIVE
    # It acts only if one of these is in use. See `Switch.needs`.
    needs: tuple[str, ...] = ()
    # The variables do all that the switches do, so a shell export is complete.
    variables_suffice: bool = False
    # Values that this framework adds to the setting. They are unsupported in the others, and never emulated.
    own_values: tuple[str, ...] = ()
    # Values that the framework cannot honour everywhere, with the reason.
    limits: Mapping[Value, str] = {}
    # The value that a run behaved as, from its manifest, or None if that does not say.
    observed: Callable[[Facts], Value | None] = lambda facts: None


UNSUPPORTED = Meaning("unsupported", way=Way.UNSUPPORTED)


def attribute(path: str, value: object, needs: str = "", setters: tuple[str, ...] = ()) -> Switch:
    """A switch that is a plain attribute, such as `module.config.option`."""
    return Switch(path.partition(".")[0], f"{path} = {value!r}", path, value, needs, setters=setters)


def pass_states(settings: Settings, known: Iterable[str]) -> dict[str, bool]:
    """On or off for each known pass that the settings decide. A pass given by name wins over `fusion`."""
    states = {name: settings.get(f"passes.{name}", settings.get("fusion")) for name in known}
    return {name: bool(state) for name, state in states.items() if state is not None}


def allows_tf32(settings: Settings) -> bool:
    """For a framework with one TF32 switch for matmuls and convolutions: on, unless either asks for something else."""
    return all(settings.get(key, "tf32") == "tf32" for key in ("matmul_precision", "conv_precision"))


def isa_setting(library: str, title: str, variable: str = "", *rivals: str, **levels: str) -> Setting:
    """The instruction set of one library. `levels` are the values of its variable, and `rivals` would override it."""
    values = tuple(dict.fromkeys((*(level for level in levels if level not in ISA_LEVELS), *ISA_LEVELS)))

    def variables(choice: Choice) -> Variables:
        return {variable: levels.get(str(choice.value)), **dict.fromkeys(rivals)} if variable else {}

    summary = f"Instruction set of {title}"
    return Setting(f"isa_{library}", values, summary, "native", sweep=values[::-1], variables=variables)


def isa_level(features: str | None) -> str | None:
    """The level of a CPU or a library, from its own list of features."""
    if features is None:
        return None
    names = features.lower()
    if "avx512" in names or "x86_v4" in names:
        return "native"
    return "avx2" if "avx2" in names or "x86_v3" in names else "baseline"


def observed_flag(fact: str) -> Callable[[Facts], bool | None]:
    return lambda facts: facts[fact] == "true" if fact in facts else None


def observed_count(fact: str) -> Callable[[Facts], int | None]:
    return lambda facts: int(facts[fact]) if facts.get(fact, "").isdigit() else None

"""Finds out whether the `seed` setting is what makes a workload repeat.

One of the repeats gets another seed. A workload that seeds its own generators still gives the same bits, and that
run counts as a repeat. This works for every library's generator, since none has to be watched.
"""

from copy import replace
from typing import TYPE_CHECKING

from repro_audit.execute.runs import POISONS, Runs, bits_of, discard
from repro_audit.execute.spec import RunSpec

if TYPE_CHECKING:
    from repro_audit.storage.tensor import Bundle


class SeedCheck:
    def __init__(self, runs: Runs, spec: RunSpec, first: Bundle) -> None:
        self._runs = runs
        self._seed = int(spec.settings["seed"])
        self._spec = replace(spec, settings=spec.settings | {"seed": self._seed ^ 1}, poison=POISONS[1])
        self._other = runs.run(self._spec, "a repeat with another seed")
        self.agrees = bits_of(self._other) == bits_of(first)
        if self.agrees:
            discard(self._other)

    @staticmethod
    def applies_to(spec: RunSpec) -> bool:
        return "seed" in spec.settings and spec.target.is_users_code and spec.target.runs_in_worker

    def disagreement(self) -> tuple[Bundle, Bundle] | None:
        """A race could also have changed that run. If so, the other seed is unlikely to give its bits a second time."""
        again = self._runs.run(self._spec, "the other seed again")
        return None if bits_of(again) == bits_of(self._other) else (self._other, again)

    def note(self) -> str:
        return (
            f"It repeats only because the profile sets seed={self._seed}: with seed={self._seed ^ 1} it changes. "
            "The workload draws from an unseeded generator, or depends on the order of a set of strings, so on its "
            "own it will differ from run to run. Seed the generator, or sort the set, in your code."
        )

from pathlib import Path
from typing import NamedTuple

import pytest

from repro_audit.audit.explain.control import Control
from repro_audit.audit.explain.locate import locating
from repro_audit.audit.explain.sides import cache_for
from repro_audit.execute.runs import Runs
from repro_audit.execute.spec import RunSpec
from repro_audit.protocol.job import Target, Tracing
from repro_audit.report.views.origins import origin_blocks, origins_data


class Located(NamedTuple):
    origins: list
    complete: bool
    text: str

    def groups(self):
        """For each group of ops, the names of its ops and the comments on their lines."""
        inside = (origin["compiled"]["ops"] for origin in self.origins if origin["reason"] == "compiled")
        return [[(op["op"], comment_at(op["source"])) for op in ops] for ops in inside]

    def comments(self):
        return [comment_at(origin["source"]) for origin in self.origins]


def comment_at(source):
    file, _, number = (source or "").rpartition(":")
    return Path(file).read_text().splitlines()[int(number) - 1].partition("# ")[2] if file else ""


@pytest.fixture
def locate(tmp_path):
    """The origins that `explain` would report, from only the runs that they need."""

    def run(file, function, a, b):
        target = Target("function", str(Path(__file__).with_name(file)), function)
        cache = cache_for(Runs(tmp_path, lambda _: None), RunSpec(target=target))
        sides = []
        for choices in (a, b):
            traced = cache.runs.run(cache.spec(choices, tracing=Tracing(values=True)), "")
            sides.append(Control(choices, traced, traced, Tracing()))
        with locating(cache, *sides) as located:
            found, complete = located()
        text = "\n".join(block.text for block in origin_blocks(found, everything=True))
        return Located(origins_data(found)["origins"], complete, text)

    return run

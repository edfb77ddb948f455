"""Scores the shadows on planted bugs and correct rewrites, beside `allclose` and "the first op that differs".

python benchmarks/rounding.py [--cases] [--no-traces] [--framework NAME] [GLOB ...]

A GLOB picks files or cases, as in `blind_*` or `*:*epsilon*`. --cases prints a line for each. Prints a Markdown table.
"""

import argparse
import fnmatch
import math
import runpy
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from forked_runs import ForkedRuns

from repro_audit.align.origins import origins_between
from repro_audit.floats.convert import decode
from repro_audit.protocol.job import Tracing
from repro_audit.report.views.rounding_or_bug import headline
from repro_audit.shadow.verdict import judge_runs

FOLDER = Path(__file__).parent.absolute() / "rounding_cases"


class Outcome(NamedTuple):
    is_bug: bool
    # "bug", "rounding" or "undecided".
    by_shadows: str
    line_by_shadows: bool
    # The smallest `rtol = atol` at which `allclose` passes.
    tolerance: float
    # Whether the traces differ, and whether they first do on the planted line.
    by_trace: bool
    line_by_trace: bool


def cases(globs, frameworks):
    for file in sorted(FOLDER.glob("*_*.py")):
        if globs and not any(fnmatch.fnmatch(file.stem, glob.partition(":")[0]) for glob in globs):
            continue
        for case in runpy.run_path(str(file))["CASES"]:
            patterns = [glob if ":" in glob else f"{glob}:*" for glob in globs or ["*"]]
            chosen = any(fnmatch.fnmatch(f"{file.stem}:{case['name']}", pattern) for pattern in patterns)
            if chosen and (not frameworks or set(case["frameworks"]) <= set(frameworks)):
                yield file, case


def is_planted(source, file, case):
    path, _, line = source.rpartition(":")
    marked = Path(path).name == file.name and file.read_text().splitlines()[int(line) - 1].partition("# planted:")[2]
    return bool(marked) and case["name"] in marked.replace(",", " ").split()


def passing_tolerance(a, b):
    worst = 0.0
    for x, y in zip(a.tensors.values(), b.tensors.values(), strict=True):
        if x.shape != y.shape:
            return math.inf
        x, y = (decode(each.load(), each.dtype).astype(np.float64) for each in (x, y))
        worst = max(worst, float(np.nan_to_num(np.abs(x - y) / (1 + np.abs(x)), nan=math.inf).max()))
    return worst


def score(runs, file, case, traces, verbose):
    kwargs, captures = case.get("kwargs"), {}

    def side(name):
        def run(hints):
            key = name, repr(kwargs), hints
            captures[name] = runs.remembered((file, key), lambda: runs.shadowed(file, name, kwargs, hints))
            return captures[name]

        return run

    found = judge_runs(side(case["a"]), side(case["b"]))
    answer = {None: "rounding", "rounding": "rounding", "undecided": "undecided"}.get(found.nature, "bug")
    line = answer == "bug" and is_planted(found.origins[0].source, file, case)
    firsts = []
    if traces:
        traced = [
            runs.remembered(
                (file, name, repr(kwargs)), lambda name=name: runs.capture(file, name, kwargs, tracing=Tracing())
            )
            for name in (case["a"], case["b"])
        ]
        firsts = origins_between(*traced).origins[:1]
    tolerance = passing_tolerance(captures[case["a"]], captures[case["b"]])
    is_bug = case["kind"] == "bug"
    if verbose:
        mark = "ok" if (line if is_bug else answer == "rounding") else "LINE" if is_bug and answer == "bug" else "WRONG"
        print(f"{mark:5} {file.stem}:{case['name']}: {headline(found)}".replace(f"{FOLDER}/", ""), flush=True)
    return Outcome(
        is_bug, answer, line, tolerance, tolerance > 0, any(is_planted(x.source, file, case) for x in firsts)
    )


def table(outcomes, traces):
    bugs, rewrites = ([each for each in outcomes if each.is_bug == is_bug] for is_bug in (True, False))
    limits = sorted({0.0, *(each.tolerance for each in outcomes if each.tolerance < math.inf)})
    best = min(limits, key=lambda limit: sum((each.tolerance > limit) != each.is_bug for each in outcomes))

    def row(method, answer, right_line):
        counts = sum(answer(x) == "rounding" for x in bugs), sum(answer(x) == "bug" for x in rewrites)
        lines = f"{sum(map(right_line, bugs))} of {len(bugs)}" if right_line else "none"
        print(f"| {method} | {counts[0]} | {counts[1]} | {sum(answer(x) == 'undecided' for x in outcomes)} | {lines} |")

    print(
        f"| Method | Bugs passed, of {len(bugs)} | Rewrites failed, of {len(rewrites)} | Undecided | Right line first |"
    )
    print("|---|--:|--:|--:|--:|")
    row("Shadows", lambda x: x.by_shadows, lambda x: x.line_by_shadows)
    row(f"`allclose` at its best tolerance, {best:.1e}", lambda x: "bug" if x.tolerance > best else "rounding", None)
    if traces:
        row("The first op that differs", lambda x: "bug" if x.by_trace else "rounding", lambda x: x.line_by_trace)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("globs", nargs="*")
    parser.add_argument("--cases", action="store_true")
    parser.add_argument("--no-traces", dest="traces", action="store_false")
    parser.add_argument("--framework", action="append", help="Only cases that need no other frameworks than these.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        runs = ForkedRuns(folder)
        chosen = cases(options.globs, options.framework)
        table([score(runs, file, case, options.traces, options.cases) for file, case in chosen], options.traces)


if __name__ == "__main__":
    main()

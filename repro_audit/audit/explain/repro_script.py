"""Writes a script that shows the first origin with nothing but its framework, and checks that it does."""

import shutil
import subprocess
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from repro_audit.align.origins import Origin
from repro_audit.audit.explain.redact_secrets import scrub_pickle, scrub_source
from repro_audit.audit.explain.result import Emitted
from repro_audit.errors import AuditError
from repro_audit.execute.command import python_command, worker_environment
from repro_audit.execute.interpreter import audited_python
from repro_audit.execute.run_cache import RunCache
from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.secrets import Scrubber, without_secrets
from repro_audit.profiles.settings import Settings
from repro_audit.profiles.variables import environment_for
from repro_audit.protocol.job import Tracing
from repro_audit.worker.trace.repro_source import FRAMEWORK, SOURCE

SCRIPT = "repro.py"
REPRODUCED = "The two results differ"
TIME_LIMIT = 600

_TEMPLATE = '''"""{title}

Run `python repro.py`. It computes the op in a fresh process for each side, and exits 1 if the results differ.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
# For each side: the command that starts Python, and environment variables to set or, where None, to remove.
SIDES = {{
{sides}
}}


{compute}

def run(side):
    import numpy as np

    command, variables = SIDES[side]
    environment = {{name: value for name, value in (os.environ | variables).items() if value is not None}}
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*command, __file__, side, f"{{folder}}/results.npz"], env=environment, check=True)
        return list(np.load(f"{{folder}}/results.npz").values())


def main():
    for _ in range({tries}):
        for a, b in zip(run("A"), run("B")):
            if (a.dtype, a.shape, a.tobytes()) != (b.dtype, b.shape, b.tobytes()):
                print(f"{reproduced}: {{a.dtype}}{{list(a.shape)}} and {{b.dtype}}{{list(b.shape)}}")
                if a.shape == b.shape:
                    print(f"{{(a != b).sum()}} of {{a.size}} elements, by up to {{abs(a.astype(float) - b).max()}}")
                return 1
    print("The two results are the same.")
    return 0


if len(sys.argv) == 1:
    sys.exit(main())
{setup}
import numpy

numpy.savez(sys.argv[2], *compute())
'''


def check_emit_folder(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise AuditError(f"--emit {folder}: it exists and is not an empty folder. Choose another.")


def emit(
    cache: RunCache, folder: Path, sides: Mapping[str, Settings], origins: Sequence[Origin], racy: bool
) -> Emitted:
    """`origins` are the first origin as each side sees it. The script is kept only if it reproduces."""
    problem = "there is no origin to reproduce"
    specs = [cache.spec(choices) for choices in sides.values()]
    words = [word for spec in specs for word in (*spec.target.args, spec.launcher)]
    words += (f"{name}={value}" for spec in specs for name, value in spec.target.params.items())
    words += (f"{key}={value}" for spec in specs for key, value in spec.settings.items())
    scrubber = Scrubber(words, specs[0].settings | specs[-1].settings)
    for number, origin in enumerate(origins):
        draft = cache.runs.folder / f"emit-{number}"
        draft.mkdir()
        tracing = Tracing(extract=(origin.step.op, tuple(origin.step.inputs), str(draft)))
        cache.runs.attempt(cache.spec(sides[origin.side.upper()], tracing=tracing), f"saving the inputs of {origin.op}")
        if not (draft / SOURCE).exists():
            problem = f"{origin.op} cannot be run apart from the workload"
            continue
        compute, framework = ((draft / name).read_text() for name in (SOURCE, FRAMEWORK))
        for name in (SOURCE, FRAMEWORK):
            (draft / name).unlink()
        for path in draft.glob("*.pickle"):
            path.write_bytes(scrub_pickle(path.read_bytes(), scrubber))
        script = _script(cache, sides, origin, scrub_source(compute, scrubber), framework, racy)
        (draft / SCRIPT).write_text(script)
        if _reproduces(draft, cache.base):
            check_emit_folder(folder)
            shutil.copytree(draft, folder, dirs_exist_ok=True)
            return Emitted(folder / SCRIPT)
        problem = f"{origin.op} alone, without repro-audit, gives the same bits on both sides"
    return Emitted(None, problem)


def _script(
    cache: RunCache, sides: Mapping[str, Settings], origin: Origin, compute: str, framework: str, racy: bool
) -> str:
    from repro_audit.profiles.export.python import python_lines

    own_python = audited_python(cache.base.python)
    entries, setup = [], []
    for name, choices in sides.items():
        spec = cache.spec(choices)
        settings = without_secrets(spec.settings)
        words = Scrubber(settings=spec.settings, launcher=spec.launcher).arguments(python_command(spec))
        command = ", ".join("sys.executable" if word == own_python else repr(word) for word in words)
        entries.append(f"    # {cache.describe(choices)!r}")
        entries.append(f"    {name!r}: ([{command}], {environment_for(settings, {})!r}),")
        lines = "\n".join(python_lines(framework, settings)).strip() or "pass"
        setup.append(f"if sys.argv[1] == {name!r}:\n{textwrap.indent(lines, '    ')}")
    how = "from run to run" if racy else "under two settings"
    return _TEMPLATE.format(
        title=f"{origin.op} gives different bits {how}.".replace("\\", "").replace('"', ""),
        sides="\n".join(entries),
        compute=compute,
        tries=5 if racy else 1,
        reproduced=REPRODUCED,
        setup="\n".join(setup),
    )


def _reproduces(folder: Path, base: RunSpec) -> bool:
    """Run the script as its reader will, with the audited Python, which has the framework."""
    python, environment = audited_python(base.python), worker_environment(base) | {"PYTHONDONTWRITEBYTECODE": "1"}
    try:
        done = subprocess.run(
            [python, SCRIPT], cwd=folder, env=environment, capture_output=True, text=True, timeout=TIME_LIMIT
        )
    except subprocess.TimeoutExpired:
        return False
    # An exception exits with 1 too, but prints no result.
    return done.returncode == 1 and REPRODUCED in done.stdout

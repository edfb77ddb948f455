"""One run of one target: run it, read the settings back, and describe what was captured."""

import functools
import pkgutil
import threading
from collections.abc import Iterator
from pathlib import Path

from repro_audit.arithmetic import exact
from repro_audit.errors import AuditError
from repro_audit.floats.fpu import flushing
from repro_audit.profiles.settings import PROCESS, meanings_of, setting_for
from repro_audit.protocol.manifest import Manifest, SettingReport
from repro_audit.registry import FRAMEWORKS
from repro_audit.worker.broken_environment import refuse_broken_framework
from repro_audit.worker.exact import unseen_libraries
from repro_audit.worker.machine import describe_machine
from repro_audit.worker.package_versions import imported_versions
from repro_audit.worker.printing import mark_start, watch_printing
from repro_audit.worker.process_settings import read_back_process, read_back_program
from repro_audit.worker.random_ids import log_drawn_ids
from repro_audit.worker.session import Session
from repro_audit.worker.setting_status import SettingStatus
from repro_audit.worker.user_code import is_users
from repro_audit.worker.variables_read import watch_variables


def run_session(session: Session) -> Manifest:
    # The targets import NumPy, which has to wait until the session has set the process up.
    from repro_audit.worker.targets import prepare_target

    if session.job.tracing:
        from repro_audit.worker.trace.recorder import Recorder

        session.recorder = Recorder(session, session.job.tracing)
    if session.job.shadow is not None:
        from repro_audit.worker.shadow.recorder import ShadowRecorder

        files_are_results = session.job.observed or bool(session.job.target.collect)
        session.shadows = session.outputs.shadows = ShadowRecorder(
            Path(session.job.capture), session.rank.number, session.job.shadow, files_are_results
        )
        for known in FRAMEWORKS.values():
            for module, watcher in known.shadow_watchers.items():
                session.imports.after(module, functools.partial(_call, watcher))
    if session.job.target.runs_in_worker:
        session.attach()
    if session.job.observed:
        log_drawn_ids(session.imports.after)
        if session.job.launched:
            mark_start()
    failures, printing = _watch_threads(), watch_printing(session.job)
    variables_read = watch_variables({key[4:] for key in session.settings if key.startswith("env.")})
    workload = prepare_target(session)

    started = session.clock()
    try:
        workload.run()
    except Exception as error:
        refuse_broken_framework(error, session.imports.failures, session.job.target)
        raise
    seconds = session.clock() - started
    for stream in printing:
        stream.finish()
    if failures:
        raise failures[0]
    for known in FRAMEWORKS.values():
        session.imports.check_seen(known.module)

    if session.shadows:
        session.shadows.close()
    trace = session.recorder.close() if session.recorder else None
    with session.suspend_hooks():
        _check_device(session)
        _note_flushing(session)
        idle = [session.frameworks.pop(name) for name, each in list(session.frameworks.items()) if each.is_idle()]
        reports = [report for key in session.settings for report in _read_back(session, key)]
        environment = describe_machine()
        for used in session.frameworks.values():
            environment |= used.environment()
        environment |= imported_versions({*environment, *(f"version.{each.spec.module}" for each in idle)})
        if session.settings.get("arithmetic") == "exact":
            environment[exact.VERSION_KEY] = str(exact.VERSION)
            session.notes += unseen_libraries()
    workload.finish()
    tensors = list(session.outputs.tensors.entries.values())
    if session.recorder and session.job.target.is_script and not tensors and not session.job.target.collect:
        tensors += filter(None, [session.recorder.as_output()])
    return Manifest(
        format=1,
        tool=session.job.tool,
        target=session.job.target,
        settings=reports,
        environment=dict(sorted(environment.items())),
        notes=list(dict.fromkeys(session.notes)),
        skipped=session.outputs.skipped,
        seconds=max(seconds, 0.0),
        inputs=list(session.outputs.inputs.entries.values()),
        tensors=tensors,
        others=session.outputs.others,
        trace=trace,
        trace_digests=session.recorder.digest_kind() if session.recorder else "whole",
        trace_gaps=session.recorder.gaps if session.recorder else [],
        variables_read=sorted(variables_read),
    )


def _read_back(session: Session, key: str) -> Iterator[SettingReport]:
    row, value = setting_for(key), session.settings[key]
    statuses: dict[str, SettingStatus] = {}
    if not session.job.target.runs_in_worker and key != "output_dtype" and not key.startswith("ascend."):
        statuses[PROCESS] = read_back_program(key, session.settings, value == row.neutral)
    elif row.process:
        statuses[PROCESS] = session.statuses.get(key) or read_back_process(key, session.settings)
    if meanings_of(key):
        statuses |= {name: framework.read_back(key) for name, framework in list(session.frameworks.items())}
    for name, status in statuses.items():
        yield SettingReport(key, value, name, *status)


def _check_device(session: Session) -> None:
    """A run that fell back to the CPU would pass for a GPU's."""
    if session.job.device != "cuda" or not session.job.target.runs_in_worker:
        return
    if not any(framework.uses("cuda") for framework in session.frameworks.values()):
        if not any(framework.sees_gpu() for framework in session.frameworks.values()):
            raise AuditError(f"--device cuda: no GPU is visible to {' or '.join(session.frameworks)}.")
        raise AuditError("--device cuda: the workload never used the GPU. Give its function a `device` parameter.")


def _note_flushing(session: Session) -> None:
    if session.imports.flusher or (flushing() and not session.flushed_at_start):
        cause = f", on {session.imports.flusher}" if session.imports.flusher else ""
        session.notes.append(f"Flush-to-zero came on during the workload{cause}. Subnormals became zero after that.")


def _watch_threads() -> list[BaseException]:
    """What the workload's own threads die of. Python would print it and go on, without what they were to compute."""
    failures: list[BaseException] = []
    show = threading.excepthook

    def keep(event: threading.ExceptHookArgs) -> None:
        import traceback

        show(event)
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(event.exc_traceback))
        if isinstance(event.exc_value, Exception) and any(map(is_users, files)):
            failures.append(event.exc_value)

    threading.excepthook = keep
    return failures


def _call(function: str) -> None:
    pkgutil.resolve_name(function)()

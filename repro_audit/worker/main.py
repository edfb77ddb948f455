"""A worker's life: read the job, run it, and leave an outcome beside the job file."""

import faulthandler
import gc
import os
import pickle
import signal
import sys
from pathlib import Path
from typing import NoReturn

from repro_audit.errors import AuditError, UnsupportedError
from repro_audit.protocol.job import SERVER_JOB, Job, Outcome, Rank, WorkloadError, launched_rank
from repro_audit.protocol.manifest import Manifest
from repro_audit.protocol.records import to_json
from repro_audit.registry import FRAMEWORKS
from repro_audit.worker.bytecode import manage_bytecode
from repro_audit.worker.process_settings import die_with_parent
from repro_audit.worker.restart_for_variables import AGAIN
from repro_audit.worker.run import run_session
from repro_audit.worker.session import Session
from repro_audit.worker.user_code import is_plumbing


def main() -> NoReturn:
    manage_bytecode()
    # The workload's child processes import repro_audit from the folder of the script that started this worker.
    launch_folder = os.path.dirname(os.path.abspath(sys.argv[0]))
    if launch_folder not in (inherited := os.environ.get("PYTHONPATH", "")).split(os.pathsep):
        os.environ["PYTHONPATH"] = launch_folder + (inherited and os.pathsep + inherited)
    job_file = Path(sys.argv[1])
    if job_file.name == SERVER_JOB:
        from repro_audit.worker.fork_server import serve

        job_file = serve(job_file)
    status = _run(job_file)
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream and not stream.closed:
            stream.flush()
    # Tearing the frameworks down takes longer than a small workload, and a stuck thread could prevent it.
    os._exit(status)


def _run(job_file: Path) -> int:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    job: Job = pickle.loads(job_file.read_bytes())
    rank = launched_rank() if job.launched else Rank()
    die_with_parent()
    if job.checkout:
        from repro_audit.worker.checkout import enter_checkout

        enter_checkout(job.checkout)
    outcome, pid = Outcome(rank.number), os.getpid()
    (job_file.parent / f"started-{rank.number}").touch(exist_ok=sys.argv[-1] == AGAIN)
    try:
        session = Session(job, rank, job_file.parent, pid)
        # The launch script turned the collector off. What has been imported so far is never garbage.
        gc.freeze()
        gc.enable()
        outcome.manifest = _run_logging_imports(session)
    except AuditError as error:
        outcome.error, outcome.show_log = str(error), isinstance(error, WorkloadError)
        outcome.brief, outcome.unsupported = error.brief, isinstance(error, UnsupportedError)
    except BaseException as error:
        outcome.error, outcome.show_log = _failure(error), isinstance(error, SystemExit)
        outcome.brief = f"{type(error).__name__}: {error}".partition("\n")[0]
    if os.getpid() == pid:  # not a child that the workload forked
        (job_file.parent / f"outcome-{rank.number}").write_bytes(to_json(outcome))
    return 1 if outcome.error else 0


def _run_logging_imports(session: Session) -> Manifest:
    # A worker that had to be started again, with the workload's variables, cannot be replaced by a fork.
    if not session.job.import_log or sys.argv[-1] == AGAIN:
        return run_session(session)
    from repro_audit.worker.import_log import log_imports

    log = log_imports(session.job.import_log)
    manifest = run_session(session)
    log.frameworks = [name for name, framework in FRAMEWORKS.items() if framework.module in sys.modules]
    if os.getpid() == session.pid:
        Path(session.job.import_log).write_bytes(to_json(log))
    return manifest


def _failure(error: BaseException) -> str:
    """The workload's own traceback. Ours is kept only where the workload has no part in it."""
    if isinstance(error, SystemExit):
        return f"the workload exited with {error.code!r}."
    import traceback

    report = traceback.TracebackException.from_exception(error)
    theirs = [frame for frame in report.stack if not is_plumbing(frame.filename)]
    if isinstance(error, OSError) and not theirs:
        return f"{error.filename or 'could not write the capture'}: {error.strerror}."
    if theirs or isinstance(error, SyntaxError):
        report.stack = traceback.StackSummary.from_list(theirs)
    return "the workload failed:\n" + "".join(report.format()).encode(errors="backslashreplace").decode()

"""`--exec`: any program."""

import shutil
import signal
import subprocess

from repro_audit.errors import AuditError
from repro_audit.protocol.job import WorkloadError
from repro_audit.worker.targets.base import Workload


class ProgramWorkload(Workload):
    def run(self) -> None:
        name, *arguments = self.target.args
        program = shutil.which(name)
        if program is None:
            raise AuditError(f"there is no program {name!r}, or it is not executable.")
        status = subprocess.call([*self.session.job.emulator, program, *arguments])
        if status:
            how = f"exited with {status}" if status > 0 else f"was ended by {signal.Signals(-status).name}"
            raise WorkloadError(f"{name} {how}.")

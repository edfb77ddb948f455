"""Makes one capture for a Dask worker, in a process whose folder and variables can be its own."""

import sys
from pathlib import Path

import msgspec

from repro_audit.errors import AuditError
from repro_audit.execute.once import run_once
from repro_audit.execute.spec import RunSpec

if __name__ == "__main__":
    try:
        run_once(msgspec.json.decode(sys.stdin.buffer.read(), type=RunSpec), Path(sys.argv[1]))
    except (AuditError, OSError) as error:
        # The whole message goes to stderr, and its one-line form to stdout.
        print(getattr(error, "brief", ""))
        sys.exit(str(error))

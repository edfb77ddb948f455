"""Makes `repro_audit` importable in an environment that does not have it, and nothing else with it.

Run as a script, this file starts a worker. Its folder is on the path of the workload's child processes, where importing
it gives the real package. It parses on old Pythons too, so that it can refuse them.
"""

import gc
import os
import sys


def _load_package() -> None:
    import importlib.util

    here = os.path.dirname(os.path.abspath(__file__))
    spec = importlib.util.spec_from_file_location("repro_audit", os.path.normpath(here + "/../../__init__.py"))
    assert spec and spec.loader
    sys.modules["repro_audit"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["repro_audit"])


if __name__ == "repro_audit":
    _load_package()
elif __name__ == "__main__":
    if sys.hexversion < 0x030B0000:
        sys.exit("An audited environment needs Python 3.11 or later, and this is " + sys.version.split()[0] + ".")
    gc.disable()
    _load_package()
    from repro_audit.worker.main import main

    main()

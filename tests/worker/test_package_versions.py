import importlib.metadata
import json

from tests.support import plain_python

SHOW = "import json; from repro_audit.worker.package_versions import imported_versions as f; print(json.dumps(f({})))"


def test_versions_agree_with_importlib():
    found = json.loads(plain_python("import numpy, yaml, click\n" + SHOW.format('["version.numpy"]')))
    assert {"version.pyyaml", "version.click"} <= found.keys() and not {"version.numpy", "version.rich"} & found.keys()
    assert found == {key: importlib.metadata.version(key.removeprefix("version.")) for key in found}


def test_namespace_packages_system_packages_and_lazy_modules(tmp_path):
    files = {
        "space/used/__init__.py": "",
        "space/unused/__init__.py": "",
        "Used_Part-1.2.dist-info/RECORD": "space/used/__init__.py,,\n",
        "unused_part-3.dist-info/RECORD": "space/unused/__init__.py,,\n",
        "single.py": "",
        "debian_thing-4.5-py3.11.egg-info/top_level.txt": "single\n",
        "lazy.py": "raise SystemExit('this must not be loaded')",
        "own.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    source = """
import importlib.util, sys, space.used, single, own
spec = importlib.util.find_spec("lazy")
spec.loader = importlib.util.LazyLoader(spec.loader)
sys.modules["lazy"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["lazy"])
"""
    found = json.loads(plain_python(source + SHOW.format("[]"), cwd=tmp_path))
    assert found == {"version.used-part": "1.2", "version.debian-thing": "4.5"}

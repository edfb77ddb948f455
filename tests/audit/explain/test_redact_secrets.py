import argparse
import pickle

import numpy as np
import pytest

from repro_audit.audit.explain.redact_secrets import scrub_pickle, scrub_source
from repro_audit.profiles.secrets import Scrubber
from tests.support import write

SECRET = "FAKEsecret12345"


@pytest.mark.parametrize(
    "holder",
    [
        {"cfg": {"token": SECRET}},
        {"args": argparse.Namespace(db_password=SECRET)},
        {"runs": [{"api_key": None}, {"api_key": SECRET}]},
        {"api_key": SECRET.encode()},
        {"source": f"postgres://me:{SECRET}@host/db"},
    ],
)
def test_a_pickle_loses_its_secrets_and_keeps_its_data(holder):
    x = np.random.default_rng(0).random(20_000)
    scrubbed = scrub_pickle(pickle.dumps({"x": x, "mode": "train", **holder, "again": x}), Scrubber())
    loaded = pickle.loads(scrubbed)
    assert SECRET.encode() not in scrubbed and loaded.keys() >= holder.keys()
    assert loaded["x"].tobytes() == x.tobytes() and loaded["again"] is loaded["x"] and loaded["mode"] == "train"


def test_source_loses_only_its_secret_literals():
    source = f"key = inputs['key']\ny = fetch(x, 'mean', password='{SECRET}', headers={{'X-Api-Key': '{SECRET}'}})\n"
    assert scrub_source(source, Scrubber()) == source.replace(SECRET, "<hidden>")


@pytest.mark.slow
def test_an_emitted_script_reproduces_without_the_secret_that_its_line_could_see(tmp_path, cli):
    source = """
        import os, types, numpy as np
        def main():
            cfg = types.SimpleNamespace(who=os.environ["HF_TOKEN"], scale=np.float32(1e-30))
            x = np.full(9, 1e-10, "f4")
            return x * cfg.scale
    """
    options = "-b", "flush_denormals=true", "--emit", "bug", "--json", "-"
    assert cli("explain", write(tmp_path, source) + ":main", *options, env={"HF_TOKEN": SECRET}).json["script"]
    assert not any(SECRET.encode() in path.read_bytes() for path in (tmp_path / "bug").iterdir())

import time

import pytest

from repro_audit.execute import files_read
from repro_audit.execute.spec import RunSpec
from repro_audit.protocol.manifest import Target
from repro_audit.protocol.outside import FileRead


def digests(folder):
    noted = [FileRead(str(path)) for path in folder.iterdir()]
    return [
        file.digest for file in files_read.digested(noted, RunSpec(target=Target("script")), time.time_ns() + 10**9)
    ]


@pytest.mark.parametrize(("count", "size"), [(1, 300 << 20), (40, 200_000)])
def test_one_changed_byte_in_the_middle_of_large_data_is_seen(tmp_path, count, size):
    for number in range(count):
        with open(tmp_path / f"{number}.bin", "wb") as file:
            file.truncate(size)
    before = digests(tmp_path)
    assert digests(tmp_path) == before
    with open(tmp_path / "0.bin", "r+b") as file:
        file.seek(size // 2)
        file.write(b"x")
    assert digests(tmp_path) != before


def test_only_what_is_past_the_budget_is_sampled(tmp_path, monkeypatch):
    monkeypatch.setattr(files_read, "BUDGET_BYTES", 300_000)
    for name, size in (("a", 400_000), ("b", 200_000)):
        (tmp_path / name).write_bytes(bytes(size))
    assert [digest.partition(":")[0] for digest in digests(tmp_path)] == ["sampled", "whole"]

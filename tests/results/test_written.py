import datetime
import gzip
import json
import os
import shutil
import struct
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
import zipfile

import numpy as np
import pytest


def shell(command, folder):
    return lambda: subprocess.run(command, shell=True, cwd=folder, check=True)


def test_files_are_seen_however_and_wherever_they_are_written(observe, project, tmp_path):
    (project / "stale.txt").write_text("1")
    (project / "old.txt").write_text("2")
    command = """
        echo 3 > a.txt; cat stale.txt > /dev/null; mv old.txt backup.txt; : >> stale.txt
        t=$(mktemp -p . tmpXXXXXXXX); echo 4 > $t; mv $t renamed.txt
        mkdir part; echo 5 > part/b.txt; mv part whole; (cd whole; echo 6 > ../../outside.txt)
        echo 7 > gone.txt; rm gone.txt; mkfifo pipe; exec 3<> pipe
    """
    seen = observe(action=shell(command, project))
    assert seen.values == {"../outside.txt": [6], "a.txt": [3], "renamed.txt": [4], "whole/b.txt": [5]}


def test_native_writers_are_seen_and_read_by_value(observe, project):
    for module in ("h5py", "polars", "pyarrow"):
        pytest.importorskip(module)
    source = """if True:
        import h5py, polars
        with h5py.File("a.h5", "w") as file:
            file["x"] = [1.5]
        polars.DataFrame({"y": [2.5]}).write_parquet("b.parquet")
    """
    assert observe(action=lambda: subprocess.run([sys.executable, "-c", source], cwd=project)).numbers == [1.5, 2.5]


def test_a_file_that_another_process_writes_meanwhile_is_not_taken(observe, project):
    go, done = threading.Event(), threading.Event()
    stranger = threading.Thread(target=lambda: (go.wait(), shell("echo 9 > theirs.txt", project)(), done.set()))
    stranger.start()
    try:
        seen = observe(action=lambda: (go.set(), done.wait(), np.save(project / "ours.npy", [1.0])))
    finally:
        go.set()
    assert (project / "theirs.txt").exists() and seen.values == {"ours.npy": [1.0]}


def test_without_the_kernels_help_the_working_folder_is_scanned(observe, project):
    (project / "stale.txt").write_text("1")
    seen = observe(action=shell("echo 3 > a.txt", project), scan=True)
    assert seen.values == {"a.txt": [3]} and "scanning the working folder" in seen.manifest.notes[0]


def test_caches_and_temporary_files_are_listed_and_can_be_kept(observe, project):
    made = []

    def action():
        made.append(tempfile.mkdtemp())
        shell(
            f"mkdir -p .cache jit_cache; for f in .cache/a jit_cache/b x.lock {made[-1]}/c; do echo 1 > $f; done",
            project,
        )()

    seen, kept = observe(action=action), observe(action=action, keep=("jit_cache/b",))
    for folder in made:
        shutil.rmtree(folder)
    assert not seen.has_result and sorted(seen.left_out.values()) == ["cache"] * 2 + ["temporary file"] * 2
    assert kept.numbers == [1]


def test_a_run_folder_named_by_time_or_by_number_has_one_name(observe, project):
    def action(number):
        for folder in (f"logs/version_{number}", f"{datetime.datetime.now():%Y-%m-%d/%H-%M}-0{number}"):
            (project / folder).mkdir(parents=True)
            np.save(project / folder / "w.npy", [1.0])

    first, second = observe(action=lambda: action(0)), observe(action=lambda: action(1))
    assert first.bits == second.bits and len(first.values) == 2


def test_only_what_was_appended_counts(observe, project):
    def action(loss):
        is_new = not (project / "runs.csv").exists()
        with open(project / "runs.csv", "a") as table, open(project / "train.log", "a") as log:
            table.write("loss,fit_time\n" * is_new + f"{loss},{time.perf_counter()}\n")
            log.write(f"{datetime.datetime.now()} INFO loss {loss}\n")

    a, b, c = (observe(action=lambda loss=loss: action(loss)) for loss in (0.5, 0.5, 0.6))
    assert a.bits == b.bits != c.bits and c.numbers == [0.6, 0.6]


def test_timings_in_json_and_tables_are_left_out_unless_no_clock_was_read(observe, project):
    def action():
        now = time.time()
        (project / "m.json").write_text(json.dumps({"acc": 0.5, "time": 1.5, "at": now, "log": f"{time.ctime()}"}))
        (project / "t.csv").write_text("loss,seconds\n0.25,2.5\n")

    assert observe(action=action, source="import time, saver\nsave([time.time()])").numbers == [0.5, 0.25]
    assert observe(action=action, source="import time\nprint(time.time())").numbers == [0.5, 1.5, 0.25, 2.5]
    assert observe(action=action, source="simulate()").numbers == [0.5, 1.5, 0.25, 2.5]


def write_zip(path, data, when):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo("x", (2020, 1, 1, when, 0, 0)), data)


def write_gzip(path, data, when):
    path.write_bytes(gzip.compress(data, mtime=when))


def write_tar(path, data, when):
    (member := path.with_name("member")).write_bytes(data)
    os.utime(member, (when, when))
    with tarfile.open(path, "w:gz") as archive:
        archive.add(member, "x")
    member.unlink()


def write_pdf(path, data, when):
    path.write_bytes(b"%%PDF-1.4\n/CreationDate (D:2020010%d)\n%s" % (when, data))


def write_svg(path, data, when):
    text = b'<?xml?><dc:date>2020-01-0%dT00:00:00</dc:date><path id="p012345678%d" d="%s"/>'
    path.write_bytes(text % (when, when, data))


def write_events(path, data, when):
    record = b"\x09" + struct.pack("<d", when) + data
    path.with_suffix(f".{when}").write_bytes(struct.pack("<QI", len(record), 0) + record + bytes([when] * 4))


WRITERS = {"a.zip": write_zip, "a.gz": write_gzip, "a.tar.gz": write_tar, "a.pdf": write_pdf, "a.svg": write_svg}


@pytest.mark.parametrize(("name", "write"), [*WRITERS.items(), ("events.out.tfevents.0", write_events)])
def test_dates_inside_a_file_do_not_count_and_its_content_does(observe, project, name, write):
    versions = ((b"one", 1), (b"one", 2), (b"two", 1))
    a, b, c = (observe(action=lambda version=version: write(project / name, *version)) for version in versions)
    assert a.has_result and a.bits == b.bits != c.bits


@pytest.mark.parametrize("name", ["a.npy", "a.zip", "a.json", "a.csv", "a.pkl", os.fsdecode(b"\xff.bin")])
def test_a_file_that_no_reader_takes_is_compared_all_the_same(observe, project, name):
    contents = (b"PK\x03\x04\0a", b"PK\x03\x04\0b")
    a, b = (observe(action=lambda data=data: (project / name).write_bytes(data)) for data in contents)
    assert a.has_result and a.bits != b.bits

"""What a watched worker logs, that holding a read makes it repeat, and that the program notices nothing."""

import importlib.util
import os
import random
import re
import shutil

import pytest

from repro_audit.execute.runs import bits_of, manifest_of, runs_in
from repro_audit.execute.spec import RunSpec
from repro_audit.protocol.manifest import Target
from repro_audit.protocol.outside import Watch, file_id
from tests.support import CASES, write


@pytest.fixture
def watched(tmp_path, monkeypatch):
    """Runs work.py:main, watched unless `watch` is None."""
    monkeypatch.chdir(tmp_path)
    with runs_in(None, lambda message: None) as runs:
        (tape := runs.folder / "tape").mkdir()

        def run(held=(), watch=True, settings=None, target=None, **options):
            how = Watch(frozenset(held), tape=str(tape), **options) if watch else None
            target = target or Target("function", "work.py", "main")
            spec = RunSpec(target=target, watch=how, settings=settings or {}, timeout=200)
            return runs.run(spec, "")

        yield run


def marked(folder):
    """For each line of work.py that ends in `# KIND: WORDS`, its kind and those words."""
    lines = enumerate((folder / "work.py").read_text().splitlines(), 1)
    return {f"work.py:{n}": found.groups() for n, line in lines if (found := re.search(r"# ([a-z-]+): (.*)", line))}


def line_of(folder, code):
    lines = enumerate((folder / "work.py").read_text().splitlines(), 1)
    return next(f"work.py:{n}" for n, line in lines if code in line and line.startswith(" "))


def check_logged_and_held(watched, folder, **options):
    """The reads are those of the marked lines. Runs differ in every output, until all the reads are held."""
    first = watched(**options)
    reads = [read for read in manifest_of(first).reads if read.stage != 2]
    expected = marked(folder)
    for source, (kind, words) in expected.items():
        assert any((read.source, read.kind) == (source, kind) and words in read.what for read in reads), (source, reads)
    assert {read.source for read in reads} == set(expected)
    held = {read.generator or read.id for read in reads}
    second, third = watched(held, **options), watched(held, **options)
    assert bits_of(second) == bits_of(third)
    assert not bits_of(first) & bits_of(second)
    return reads


def test_each_read_is_logged_at_its_line_and_can_be_held(watched, tmp_path):
    write(
        tmp_path,
        """
        import datetime, logging, os, random, secrets, tempfile, time, uuid, zlib
        from random import gauss
        import numpy as np

        def main():
            out = {}
            out["a"] = gauss(0, 1)  # entropy: Python's global generator
            state = random.getstate()
            random.setstate(state)
            out["b"] = random.random()  # entropy: Python's global generator
            out["c"] = random.Random().random()  # entropy: random.Random()
            out["d"] = np.random.rand(3)  # entropy: NumPy's global generator
            np.random.set_state(np.random.get_state())
            out["e"] = np.random.mtrand._rand.normal(size=3)  # entropy: NumPy's global generator
            out["f"] = np.random.default_rng().random(3)  # entropy: default_rng()
            out["g"] = np.random.RandomState().rand(3)  # entropy: RandomState()
            random.seed()  # entropy: random.seed() with no seed
            np.random.seed(None)  # entropy: np.random.seed() with no seed
            out["h"], out["i"] = random.random(), np.random.rand()
            random.seed(1), np.random.seed(1), random.random(), np.random.rand(), np.random.RandomState(1)
            out["j"] = uuid.uuid4().int % 2**60  # entropy: uuid.uuid4()
            out["k"] = secrets.randbits(60)  # entropy: operating system
            out["l"] = os.getpid()  # entropy: process id
            out["m"] = time.time()  # clock: time.time()
            out["n"] = time.perf_counter_ns()  # clock: time.perf_counter_ns()
            out["o"] = datetime.datetime.now().timestamp()  # clock: datetime.now()
            logging.warning("The standard library's own reads are never logged, so temporary names stay unique.")
            tempfile.mkdtemp(dir=".")
            names = {f"name{i}" for i in range(30)}
            out["p"] = zlib.crc32(" ".join(names).encode())  # hash-order: the set names
            out["q"] = np.array([int(name[4:]) for name in names - {"x"}])  # hash-order: the set names - {'x'}
            out["r"] = hash("word") % 2**60  # hash-order: hash()
            out["s"] = zlib.crc32(" ".join(sorted(names, key=len)).encode())  # hash-order: the set names
            (counts := {}).update({(name, 1) for name in names})  # hash-order: the set names
            left = names.copy()
            out["t"] = np.array([int(left.pop()[4:]) for _ in range(20)])  # hash-order: the set left
            out["u"] = zlib.crc32(" ".join(counts).encode())
            len(names), sorted(names), list({1, 2, 3}), grow(names)
            assert "new" in names
            return out

        def grow(names):
            names.add("new")
        """,
    )
    check_logged_and_held(watched, tmp_path, sets=True)


@pytest.mark.parametrize("method", ["fork", "forkserver", pytest.param("spawn", marks=pytest.mark.slow)])
@pytest.mark.medium
def test_reads_in_pools_repeat_whichever_worker_gets_a_task(watched, tmp_path, method):
    write(
        tmp_path,
        f"""
        import multiprocessing, random, time
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np

        def task(index):
            first = np.random.default_rng().random()  # entropy: default_rng()
            second = random.random()  # entropy: Python's global generator
            return first, second, time.time()  # clock: time.time()

        def main():
            with multiprocessing.get_context("{method}").Pool(2) as pool:  # workers: multiprocessing.Pool
                by_processes = np.array(pool.map(task, range(6), chunksize=1))
            with ThreadPoolExecutor(2) as pool:  # workers: ThreadPoolExecutor
                by_threads = np.array(list(pool.map(task, range(6, 12))))
            assert len(set(by_processes[:, 0])) == 6
            return {{"processes": by_processes, "threads": by_threads}}
        """,
    )
    reads = check_logged_and_held(watched, tmp_path)
    held = {read.generator or read.id for read in reads if read.kind != "workers"}
    assert bits_of(watched(held)) == bits_of(watched(held))


def test_the_program_cannot_tell_that_it_is_watched(watched, tmp_path):
    write(
        tmp_path,
        """
        import copy, datetime, inspect, os, pathlib, pickle, random, shutil, tempfile, time
        import numpy as np

        class Timer:
            clock, draw, listdir = time.time, random.random, os.listdir

        def main():
            random.seed(3)
            np.random.seed(3)
            assert Timer().clock() > 1e9 and Timer().draw() < 1 and Timer().listdir(".")
            for function in (time.time, random.random, random.shuffle, os.urandom, os.listdir, np.random.seed):
                assert callable(pickle.loads(pickle.dumps(function))) and callable(copy.deepcopy(function))
            assert os.scandir in os.supports_fd and isinstance(random.random.__self__, random.Random)
            assert "x" in inspect.signature(random.shuffle).parameters
            now = datetime.datetime.now(datetime.UTC)
            assert type(now) is datetime.datetime and pickle.loads(pickle.dumps(now)) == now
            class Stamp(datetime.datetime): pass
            assert type(Stamp.now()) is Stamp
            assert time.strftime("%Y", time.gmtime(0)) == "1970"
            folder = pathlib.Path(tempfile.mkdtemp())
            (folder / "a" / "b").mkdir(parents=True)
            assert len(list(folder.rglob("*"))) == 2
            shutil.rmtree(folder)
            clone = pickle.loads(pickle.dumps(np.random.mtrand._rand))
            items = list(range(9))
            random.shuffle(items), np.random.shuffle(items)
            return {"items": np.array(items), "clone": clone.rand(2), "normal": np.random.randn(3), "gauss": random.gauss()}
        """,
    )
    plain = bits_of(watched(watch=False))
    assert bits_of(watched(sets=True, tables=True, settings={"directory_order": "reversed"})) == plain


def test_a_variant_gives_a_held_read_other_fixed_values(watched, tmp_path):
    write(
        tmp_path,
        """
        import random, time
        import numpy as np

        def main():
            order = np.array([int(name) for name in set(map(str, range(20)))])
            return {"a": random.random(), "b": np.random.default_rng().random(), "c": time.time_ns(), "d": order}
        """,
    )
    held = {read.generator or read.id for read in manifest_of(watched(sets=True)).reads}
    usual, first, second = (bits_of(watched(held, sets=True, variants=dict.fromkeys(held, n))) for n in (0, 1, 1))
    assert first == second and not first & usual


def test_a_generator_that_is_seeded_for_the_workload_starts_at_that_seed_and_yields_to_its_own(watched, tmp_path):
    source = """
        import random

        def main():
            first = [random.random(), random.random()]
            random.seed(7)
            return {"drawn": [*first, random.random()]}
        """
    write(tmp_path, source)
    drawn = watched(seeded=frozenset(["Python's global generator"])).tensors
    ours, theirs = random.Random(0), random.Random(7)
    values = [float(value) for tensor in drawn.values() for value in tensor.load().ravel()]
    assert values == [ours.random(), ours.random(), theirs.random()]


def test_a_held_file_starts_each_run_with_the_same_content_and_loses_nothing(watched, tmp_path):
    write(
        tmp_path,
        """
        import os, pathlib
        import numpy as np

        def main():
            with open("appended", "a") as file:
                file.write("1\\n")
            with open("edited", "r+") as file:
                edited = len(file.read())
                file.write("x")
            before = int(pathlib.Path("moved").read_text())
            pathlib.Path("new").write_text(str(before + 1))
            os.replace("new", "moved")
            assert int(open("moved").read()) == before + 1
            return {"seen": np.array([np.loadtxt("appended").sum(), edited, len(open("edited").read()), before])}
        """,
    )
    names = ("appended", "edited", "moved")
    for name in names:
        (tmp_path / name).write_text("5\n")
    held = [file_id(str(tmp_path / name)) for name in names]
    assert [watched(held).tensors["seen"].load().tolist() for _ in range(2)] == [[6, 2, 3, 5]] * 2
    assert (tmp_path / "appended").read_text() == "5\n1\n1\n"


def test_a_held_clock_replays_a_time_limit_and_never_hangs_one(watched, tmp_path):
    write(
        tmp_path,
        """
        import time

        def main():
            deadline, steps = time.monotonic() + 0.05, 0
            while time.monotonic() < deadline:
                steps += 1
            return {"steps": steps}
        """,
    )
    start, check = (read.id for read in manifest_of(watched()).reads)
    taped = watched([start, check])
    assert bits_of(watched([start, check])) == bits_of(taped)
    # The deadline is now later than every value on the tape.
    assert watched([check]).tensors["steps"].load() >= taped.tensors["steps"].load()


@pytest.mark.slow
def test_a_million_clock_reads_stay_in_bounded_memory(watched, tmp_path):
    write(
        tmp_path,
        """
        import resource, time

        def main():
            before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            for _ in range(1_000_000):
                time.time()
            return {"kib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before}
        """,
    )
    logged = watched()
    (read,) = manifest_of(logged).reads
    assert logged.tensors["kib"].load() < 2048
    assert watched([read.id]).tensors["kib"].load() < 2048


def test_directory_order_reaches_every_way_to_list_a_folder(watched, tmp_path):
    (tmp_path / "data").mkdir()
    for number in (3, 1, 4, 0, 2):
        (tmp_path / "data" / str(number)).touch()
    write(
        tmp_path,
        """
        import glob, os, pathlib
        import numpy as np

        def main():
            ways = [os.listdir("data"), os.listdir(b"data"), os.scandir("data"), glob.glob("data/*"), next(os.walk("data"))[2]]
            ways += [pathlib.Path("data").iterdir(), pathlib.Path("data").glob("*")]
            return {"orders": np.array([[int(os.path.basename(name)) for name in way] for way in ways])}
        """,
    )
    for order, expected in (("sorted", [0, 1, 2, 3, 4]), ("reversed", [4, 3, 2, 1, 0])):
        capture = watched(watch=False, settings={"directory_order": order})
        assert capture.tensors["orders"].load().tolist() == [expected] * 7
    native = watched(watch=False).tensors["orders"].load()
    assert native[0].tolist() == list(map(int, os.listdir(tmp_path / "data")))


@pytest.mark.slow
def test_torch_and_its_compiler(watched, tmp_path):
    pytest.importorskip("torch")
    write(
        tmp_path,
        """
        import random, time
        import torch

        @torch.compile(backend="eager", fullgraph=True)
        def compiled(x):
            return x * random.random()

        def main():
            layer = torch.nn.Linear(3, 3)  # entropy: torch's global generator
            torch.rand(3, generator=torch.Generator().manual_seed(1))
            noise = torch.randn(3)  # entropy: torch's global generator
            random.seed(0)
            product = compiled(noise)
            torch.seed()  # entropy: torch.seed()
            later = torch.rand(3)
            torch.manual_seed(0), torch.rand(3)
            return {"weight": layer.weight, "noise": noise, "product": product, "later": later}
        """,
    )
    check_logged_and_held(watched, tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="needs tensorflow")
def test_tensorflow(watched, tmp_path):
    write(
        tmp_path,
        """
        import tensorflow as tf

        @tf.function
        def noise():
            return tf.random.uniform([3])  # entropy: TensorFlow's global generator

        def main():
            eager = tf.random.normal([3])  # entropy: TensorFlow's global generator
            own = tf.random.Generator.from_non_deterministic_state().normal([3])  # entropy: tf.random.Generator
            return {"eager": eager, "graph": noise(), "own": own}
        """,
    )
    check_logged_and_held(watched, tmp_path)


@pytest.mark.slow
def test_numba(watched, tmp_path):
    pytest.importorskip("numba")
    write(
        tmp_path,
        """
        import random
        import numba
        import numpy as np

        @numba.njit
        def seed():
            random.seed(0)

        @numba.njit
        def seeded():
            return random.random()

        @numba.njit
        def inner():
            return np.random.rand()  # entropy: Numba's own generator

        @numba.njit
        def outer():
            return inner() + 1

        @numba.njit
        def other():
            return np.random.normal()  # entropy: Numba's own generator

        def main():
            np.random.seed(0), seed()
            return {"outer": outer() + seeded(), "other": other()}
        """,
    )
    # Numba's compiler reads other outside state, at the lines that call these functions.
    reads = [read for read in manifest_of(watched()).reads if "Numba" in read.what]
    assert [read.source for read in reads] == list(marked(tmp_path))
    held, varied = (watched([reads[0].generator], variants=variants) for variants in ({}, {reads[1].id: 1}))
    assert {name for name, *_ in bits_of(held) - bits_of(varied)} == {"other"}


@pytest.mark.slow
def test_joblibs_processes(watched, tmp_path):
    pytest.importorskip("joblib")
    write(
        tmp_path,
        """
        import joblib
        import numpy as np

        def task(index):
            return np.random.rand()  # entropy: in this child process

        def main():
            np.random.seed(0)
            pool = joblib.Parallel(2)  # workers: joblib.Parallel
            return {"x": np.array(pool(joblib.delayed(task)(index) for index in range(4)))}
        """,
    )
    reads = check_logged_and_held(watched, tmp_path)
    # One job would hide the unseeded generator, so it must not pass for a mere change of order.
    assert not any(read.orders_tasks for read in reads)
    held = {read.generator for read in reads if read.generator}
    assert bits_of(watched(held)) == bits_of(watched(held))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "library", "kind", "code", "advice"),
    [
        ("forest_jobs", "sklearn", "workers", "forest.predict(", "n_jobs=1"),
        ("keras_tf_seed", "keras", "entropy", "keras.layers.Dense(", "keras.utils.set_random_seed"),
        ("tfdata_parallel_map", "tensorflow", "workers", "tf.random.normal(", "num_parallel_calls"),
    ],
)
def test_a_read_inside_a_library_is_logged_at_the_users_line(watched, tmp_path, case, library, kind, code, advice):
    if not importlib.util.find_spec(library):
        pytest.skip(f"needs {library}")
    shutil.copy(CASES / "outside" / f"{case}.py", tmp_path / "work.py")
    first = watched()
    read = next(
        read for read in manifest_of(first).reads if (read.source, read.kind) == (line_of(tmp_path, code), kind)
    )
    assert advice in read.advice
    assert bits_of(watched([read.generator or read.id])) == bits_of(watched([read.generator or read.id]))


@pytest.mark.slow
def test_a_training_script_repeats_once_its_planted_sources_are_held(watched, tmp_path):
    pytest.importorskip("torch"), pytest.importorskip("tqdm")
    shutil.copy(CASES / "outside" / "training.py", tmp_path / "work.py")
    target = Target("script", "work.py", args=("--plant", "noise", "clock"))
    first = watched(target=target)
    lines = {line_of(tmp_path, f"# planted: {name}") for name in ("noise", "clock")}
    held = {read.id for read in manifest_of(first).reads if read.source in lines and read.kind != "workers"}
    assert bits_of(watched(held, target=target)) == bits_of(watched(held, target=target)) != bits_of(first)

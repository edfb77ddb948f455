"""Watching imports, and setting up the processes that a workload starts."""

import os

import pytest

from tests.support import capture, same, write

POOL = """
    import multiprocessing, random, sys
    import numpy as np
    WEIGHTS = np.random.rand(4) + random.random()
    def part(scale):
        return WEIGHTS * scale
    def main():
        with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
            return np.stack(pool.map(part, [1, 2]))
    if __name__ == "__main__":
        import repro_audit
        repro_audit.record("output", main())
"""


@pytest.mark.parametrize("method", ["forkserver", "spawn", "fork"])
@pytest.mark.medium
def test_the_seed_reaches_what_a_child_imports(tmp_path, cli, method):
    target = write(tmp_path, POOL)
    assert cli("run", target, "-p", "deterministic", "--", method).code == 0
    assert cli("run", target, "--", method).code == 1


def test_children_of_the_fork_server_draw_different_numbers(tmp_path):
    source = """
        import multiprocessing
        def draw(queue):
            import numpy as np
            queue.put(np.random.rand())
        def main():
            context = multiprocessing.get_context("forkserver")
            queue, drawn = context.SimpleQueue(), []
            for _ in range(2):
                context.Process(target=draw, args=(queue,)).start()
                drawn.append(queue.get())
            return drawn
    """
    first, again = (capture(tmp_path, write(tmp_path, source) + ":main", "seed=1") for _ in range(2))
    assert first["0"] != first["1"] and same(first["1"], again["1"])


@pytest.mark.parametrize("name", ["model.v2.py", "code.py"])
@pytest.mark.medium
def test_a_pool_in_a_file_that_cannot_be_imported_by_its_name(tmp_path, cli, name):
    target = write(tmp_path, POOL, name) + ":main"
    assert cli("run", target, "--repeat", "1", "--timeout", "100", "--", "forkserver").code == 0


@pytest.fixture
def broken_torch(tmp_path):
    (tmp_path / "site-packages/torch").mkdir(parents=True)
    source = """
        try:
            raise AttributeError("module 'numpy' has no attribute 'gone'")
        except AttributeError:
            raise ImportError("Failed to load.\\n" + "Advice.\\n" * 40)
    """
    write(tmp_path / "site-packages/torch", source, "__init__.py")
    return {"PYTHONPATH": os.pathsep.join([str(tmp_path / "site-packages"), os.environ.get("PYTHONPATH", "")])}


@pytest.mark.parametrize(
    "command", [["run", "--ops", "sqrt"], ["env"], ["accuracy", "sqrt"]], ids=lambda words: words[0]
)
@pytest.mark.medium
def test_a_broken_framework_gets_two_lines(cli, broken_torch, command):
    done = cli(*command, env=broken_torch)
    done.refused("torch is installed, but cannot be imported: AttributeError", "leave it out with: --framework numpy")
    assert len(done.err.splitlines()) == 2


@pytest.mark.medium
def test_a_workload_may_do_without_a_broken_framework(tmp_path, cli, broken_torch):
    source = """
        try:
            import torch
        except ImportError:
            pass
        def main(): return 1
        def fails(): raise KeyError("its own fault")
        def needs(): import torch
    """
    file = write(tmp_path, source)
    assert cli("run", f"{file}:main", "--repeat", "1", env=broken_torch).code == 0
    cli("run", f"{file}:fails", env=broken_torch).refused("its own fault")
    cli("run", f"{file}:needs", env=broken_torch).refused("torch is installed, but cannot be imported")


@pytest.mark.medium
def test_a_local_scalar_is_replayed(tmp_path, cli):
    source = """
        import numpy as np
        def main():
            x = np.arange(1, 1001, dtype=np.float32)
            error = np.abs(np.sqrt(x) - x**0.5).max()
            return error * 2, x * error
    """
    done = cli("explain", write(tmp_path, source) + ":main", "-b", "approx_sqrt=true")
    assert "(work.py:5)" in done.out and "That is all" in done.out and "\n2. " not in done.out, done


def test_no_thread_uses_a_module_before_it_is_set_up(tmp_path):
    source = """
        import sys, threading, time
        import numpy as np
        from repro_audit.worker.session import current
        def main():
            order = []
            thread = threading.Thread(target=lambda: order.append(hasattr(np.polynomial, "is_set_up")))
            def set_up():
                thread.start()
                time.sleep(0.2)
                sys.modules["numpy.polynomial"].is_set_up = True
            current().imports.after("numpy.polynomial", set_up)
            import numpy.polynomial
            thread.join()
            return order[0]
    """
    assert capture(tmp_path, write(tmp_path, source) + ":main")["output"]

"""Tracing inside JAX's transformations, and the search inside jitted functions."""

import shutil

import pytest

from repro_audit.protocol.trace import checked_steps
from tests.support import CASES, CPU, capture, function, plain_python, same

pytest.importorskip("jax")
needs_fma = pytest.mark.skipif("fma" not in CPU, reason="needs an x86 CPU with FMA")

TRANSFORMED = """
    import jax, jax.numpy as jnp, numpy as np
    from jax import lax

    def cell(carry, row):
        return jnp.sin(carry) + row, carry  # 6

    def loss(w):
        return jnp.cos(w).sum()  # 9

    @jax.jit
    def step(x):
        jax.debug.print("called")
        last, rows = lax.scan(cell, x[0], x, reverse=True)
        grown = lax.while_loop(lambda v: v.sum() < 9, lambda v: jnp.exp(v), jnp.abs(last))  # 15
        picked = lax.cond(grown[0] > 0, lambda v: jnp.log(v), lambda v: jnp.tan(v), grown)  # 16
        first = jax.nn.relu(picked)  # 17
        return jax.vmap(jax.grad(loss))(rows), first + jax.nn.relu(last)  # 18

    def main():
        x = jnp.asarray(np.random.default_rng(0).random((300, 2), np.float32))
        halved = jax.jit(lambda v: jnp.sqrt(v) / 2, donate_argnums=0)(x + 1)  # 22
        ahead = jax.jit(lambda v: jnp.tanh(v) * v).lower(x).compile()(x)  # 23
        return step(x), jax.grad(loss)(x[:3]), halved, ahead, jax.random.normal(jax.random.key(0), (2,))  # 24
"""


@pytest.mark.slow
@pytest.mark.long
def test_ops_have_their_lines_inside_transformations(tmp_path):
    target = function(tmp_path, TRANSFORMED)
    plain, traced = capture(tmp_path, target), capture(tmp_path, target, "--trace")
    assert plain.keys() == traced.keys() and all(same(plain[name], traced[name]) for name in plain)
    steps = checked_steps(traced.folder)
    seen = {(step.op, int(step.source.rpartition(":")[2] or 0), step.phase) for step in steps}
    forward = {("sin", 6), ("exp", 15), ("log", 16), ("max", 17), ("max", 18), ("sqrt", 22), ("tanh", 23)}
    assert {(op, line, "") for op, line in forward} | {("mul", 9, "backward"), ("compiled step", 24, "")} <= seen
    assert "tan" not in {step.op for step in steps} and not traced.manifest.get("trace_gaps")
    assert sum((step.op, step.source) == ("sin", "work.py:6") for step in steps) == 256
    assert any(step.random for step in steps)


@pytest.mark.slow
def test_the_interpreter_gives_what_jax_gives():
    import jax
    import jax.numpy as jnp

    from repro_audit.frameworks.jax.graph import JaxGraph
    from repro_audit.frameworks.jax.hooks import Computation
    from repro_audit.protocol.shadow import Place

    def whole_numbers(x, scale):
        def cell(carry, row):
            return carry * 2 + row[0] * scale, (carry - row[1], row[0])

        scans = [jax.lax.scan(cell, 1, (x[:n], x[-n:]), reverse=back) for n in (2, 3, 7) for back in (False, True)]
        counted = jax.vmap(lambda n: jax.lax.while_loop(lambda i: i < n, lambda i: i + scale, 0))(x)
        return scans, counted, jax.lax.while_loop(lambda i: i < 50, lambda i: i + scale, 0), 5

    arguments = jnp.arange(9), jnp.int32(3)
    graph = JaxGraph(Computation("f", jax.make_jaxpr(whole_numbers)(*arguments), arguments, list, {}, False), Place())
    expected = jax.tree.leaves(jax.jit(whole_numbers)(*arguments))
    assert [result.value.load().tolist() for result in graph.results] == [x.tolist() for x in expected]


@pytest.mark.slow
@needs_fma
@pytest.mark.long
def test_an_fma_that_both_sides_have_is_no_origin(tmp_path, cli):
    source = """
        import jax, numpy as np
        def both(a, b):
            return jax.lax.rsqrt(a) + (a * b + b)
        def main(): return jax.jit(both)(*np.random.default_rng(0).random((2, 512), np.float32))
    """
    found = cli("explain", function(tmp_path, source), "-b", "isa_xla=avx2", "--json", "-").json
    ops = [origin["op"] for origin in found["origins"]]
    assert ops[0] == "rsqrt" and "mul + add" not in ops


@pytest.mark.slow
@pytest.mark.long
def test_effects_and_callbacks_happen_once(tmp_path):
    source = """
        import jax, jax.numpy as jnp, numpy as np
        from jax.experimental import io_callback

        def main():
            calls, x, ref = [], jnp.ones(2), jax.new_ref(jnp.zeros(2))
            def double(v): return calls.append(1) or 2 * np.asarray(v)
            def add(v): ref[...] += jnp.sin(v)
            jax.jit(lambda v: jax.debug.callback(double, v) or jnp.sin(v) + 1)(x)
            results = [jax.jit(lambda v: call(double, v, v) + 1)(x) for call in (io_callback, jax.pure_callback)]
            jax.jit(add)(x)
            jax.effects_barrier()
            return {"results": jax.block_until_ready(results), "calls": len(calls), "ref": ref}
    """
    got = capture(tmp_path, function(tmp_path, source), "--trace")
    assert got["calls"] == 3 and got["results.1"].tolist() == [3, 3] and got["ref"] == pytest.approx(0.84147098)


@pytest.mark.slow
@needs_fma
@pytest.mark.parametrize("side", ["compile=false", "isa_xla=baseline"])
@pytest.mark.long
def test_the_fma_inside_jit_is_the_origin(tmp_path, cli, side):
    shutil.copy(CASES / "jax_fma.py", tmp_path)
    found = cli("explain", "jax_fma.py:main", "-b", side, "--emit", "out", "--json", "-").json
    assert found["causes"] == [side.partition("=")[0]] and found["nature"] == "rounding"
    assert [(origin["op"], origin["source"]) for origin in found["origins"]] == [("mul + add", "jax_fma.py:11")]
    script = "import subprocess, sys; subprocess.run([sys.executable, 'out/repro.py'])"
    assert "The two results differ" in plain_python(script, cwd=tmp_path)

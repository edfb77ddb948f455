import datetime
import time
import tracemalloc

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st


def test_numbers_are_named_by_their_line_and_a_repeated_line_is_a_series(observe):
    seen = observe("R2 0.86\nepoch 1 loss=0.5\nepoch 2 loss=-2.5e-3\nepoch 10 loss=inf\nfc1 3\nfc2 4\n")
    assert seen.values == {
        "stdout: R2 {}": 0.86,
        "stdout: epoch {} loss=#": [1, 2, 10],
        "stdout: epoch # loss={}": [0.5, -0.0025, float("inf")],
        "stdout: fc1 {}": 3,
        "stdout: fc2 {}": 4,
    }
    assert seen.has_result and not seen.left_out and seen.manifest.printed_decimals == 1


def test_a_printed_array_is_one_result(observe):
    values = np.random.default_rng(0).normal(size=(4, 15)).round(6)
    seen = observe(f"weights {values}\nConfusion:\n{np.eye(2, dtype=int)}\n")
    assert list(seen.values.values()) == [values.ravel().tolist(), [1, 0, 0, 1]]


VOLATILE = [
    ("took {}s", "0.53", "12.1"),
    ("Elapsed time: {}", "0.53", "1.2e-05"),
    ("done in {}", "530 ms", "1m 3.2s"),
    ("total time={}", "   0.1s", " 1.2min"),
    ("training time (s): {}", "3", "14"),
    ("wall {}", "0:00:01.250000", "1 day, 2:00:01"),
    ("Time per epoch: {}", "0.5", "0.75"),
    ("{} per loop", "1.2 ms ± 30 µs", "980 µs ± 1 µs"),
    ("'fit_time': array([{}])", "0.1, 0.2", "0.31 , 0.2 "),
    ("{} samples/s", "1,234.5", "980"),
    ("tokens_per_second={}", "12.5", "9"),
    ("speedup: {}x", "1.5", "2.25"),
    ("peak {}", "512.5 MiB", "1.1 GB"),
    ("max_rss={}", "51200", "51944"),
    ("pid {}", "43210", "43250"),
    ("[ForkPoolWorker-{}]", "1", "12"),
    ("<Model object at {}>", "0x7f3a2c1d9e50", "0x55aa01020304"),
    ("saved /tmp/tmp{}/model", "k3j_x9ab", "00aa11bb"),
    ("run {}", "0b0e4c1e-8a57-4c3f-9d2e-0123456789ab", "f47ac10b-58cc-4372-a567-0e02b2c3d479"),
    ("train.py:{}", "12", "140"),
    ("P-D integral      {}", "0.00027", "0.0022"),
    ("threads: {}", "1", "37"),
    ("tool version {}", "4.1.0", "4.2.0rc1"),
    ("buffer at {}", "0x7f3a2c1d9e50", "0x55aa01020304"),
    ("lib {}", "2.16.0+cpu", "2.17.1"),
]


@pytest.mark.parametrize(("form", "one", "other"), VOLATILE)
def test_what_varies_by_itself_is_left_out_and_the_result_beside_it_is_not(observe, form, one, other):
    a, b, c = (
        observe(f"{form.format(x)} | loss {y}\n", seconds=100_000 if "wall" in form else 100)
        for x, y in ((one, 0.25), (other, 0.25), (one, 0.26))
    )
    assert a.bits == b.bits != c.bits
    assert a.numbers == [0.25] and a.left_out


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d %H:%M:%S,%f", "%Y-%m-%dT%H:%M:%S.%f+00:00", "%Y%m%d-%H%M%S", "%c", "%a %b %-d %H:%M:%S UTC %Y"),
        *("[%m/%d/%Y %I:%M:%S %p]", "%H:%M:%S", "I%m%d %H:%M:%S.%f 1400 x.py:3]", "%b%d_%H-%M-%S", "%s.%f", "%d %B %Y"),
    ],
)
def test_the_time_of_the_run_is_left_out(observe, form):
    seen = observe(f"{datetime.datetime.now().strftime(form)} loss 0.25\n")
    assert seen.numbers == [0.25] and seen.left_out


@pytest.mark.parametrize(
    "line",
    [
        *("learning rate 0.{}", "error rate: 0.{}", "eta=0.{}", "speed 3.{} m/s", "time step: {}", "took {} iterations"),
        *("Time series accuracy: 0.{}", "peak on 2021-03-0{} 12:00:00", "bits 0x3f80000{}", "seed 123456789{}", "3 x {}"),
        *("sha 9f{}c0ffee", "id 1234567890123456789{}", "pi 3.14159265358979323846264{}", "损失0.{}", "process {} items"),
        *("count 1,00{}", "z=(1+{}j)", "{} samples", "tokens: 1234567{}", "loss0.{}", "shape (3, {})", "acc 9{}%"),
    ],
)  # fmt: skip
def test_results_that_resemble_timings_or_ids_are_compared(observe, line):
    a, b = observe(line.format(1)), observe(line.format(2))
    assert a.bits != b.bits and a.has_result and not a.left_out


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Predicted: cat (0.3 s)", "Predicted: dog (0.3 s)"),
        ("cat\ndog", "dog\ncat"),
        ("[1 2]\n[3]", "[1]\n[2 3]"),
        ("a 1\nb 2\na 3", "a 1\na 3\nb 2"),
        ("x" * 500 + "a", "x" * 500 + "b"),
        (b"\xff 1", b"\xfe 1"),
        ("x 0.0", "x -0.0"),
    ],
)
def test_any_other_change_of_the_text_is_seen(observe, one, other):
    assert observe(one).bits == observe(one).bits != observe(other).bits


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=20), st.sampled_from(["{!r}", "{:.18e}", "{:+.3f}"]))
def test_a_series_holds_exactly_what_was_printed(observe, values, form):
    texts = [form.format(value) for value in values]
    assert observe("".join(f"value = {text};\n" for text in texts)).numbers == list(map(float, texts))


def test_the_source_tells_a_simulated_time_from_a_measured_one(observe):
    source = """
        from time import perf_counter as now
        start, total = now(), 0
        wait = simulate()
        total += now() - start
        print(f"mean wait {wait:.2f} s, fit: {total:.2f}")
        print("work %d %.1f" % (n, n / total))
        print("noise", now() % 1)
        print("survival time: {}".format(wait))
    """
    seen = observe("mean wait 3.52 s, fit: 0.11\nwork 7 63.6\nnoise 0.5\nsurvival time: 4.5\n", source=source)
    assert seen.numbers == [3.52, 7, 0.5, 4.5] and len(seen.left_out) == 2


@pytest.mark.parametrize(("more", "kept"), [("", []), ("print(loss)", [0.25]), ("import subprocess", [0.25])])
def test_a_lone_number_is_a_timing_only_if_nothing_else_can_have_printed_it(observe, more, kept):
    assert observe("0.25", source=f"import timeit\nprint(timeit.timeit(f) / 10)\n{more}").numbers == kept


def test_a_value_that_a_clock_seeded_is_still_a_result(observe):
    source = "import time\nrng = Random(time.time())\nloss, spent = train(rng)\nprint('loss', loss, 'in', spent, 's')"
    assert observe("loss 0.5 in 0.25 s", source=source).numbers == [0.5]


def test_a_column_of_timings_is_left_out(observe):
    table = "   mean_fit_time  mean_test_score\n0       {}             0.95\n1       0.002              0.5\n"
    a, b = observe(table.format(0.0013)), observe(table.format(0.01))
    assert a.bits == b.bits and a.numbers == [0, 0.95, 1, 0.5]


@pytest.mark.parametrize(
    ("drawn", "kept"),
    [
        ("\r  0%|  | 0/9 [00:00<?, ?it/s]\r100%|██| 9/9 [00:01<00:00, 8.10it/s, loss=0.3]\n", [0.3]),
        ("\r 33%|█ | 3/9 [00:01<00:02,  1.50s/it, loss=0.9]INFO acc 0.5\n", [0.5]),
        ("\r12it [00:01, 9.9it/s]\r   \rloss 0.1\r\n", [0.1]),
        ("\r\x1b[1m1/9\x1b[0m ━━━━━━ 3s 9ms/step - loss: 0.9\b\b\r9/9 ━━━━━━ 1s 5ms/step - loss: 0.3\n", [0.3]),
        ("4/9 [=====>......] - ETA: 1s - loss: 0.9\n9/9 [============] - 1s 5ms/step - loss: 0.3\n", [0.3]),
        ("/lib/x.py:3: UserWarning: only 2 cores\n  warnings.warn(\nloss 0.3\n", [0.3]),
        ("W0102 12:00:00.5 77 run.py:8] Setting OMP_NUM_THREADS to 1\nloss 0.3\n", [0.3]),
        ("I0000 00:00:1.5 77 cpu_feature_guard.cc:210] uses AVX2 and 512\nloss 0.3\n", [0.3]),
    ],
)
def test_progress_bars_and_warnings_are_left_out_but_not_their_final_values(observe, drawn, kept):
    seen = observe(stderr=drawn)
    assert seen.numbers == kept and seen.left_out


def test_the_user_can_overrule_either_way(observe):
    text = "wait {} s\nbuild {}\nloss 0.5\nhost {}\n"
    flags = {"keep": ("*wait*", "*typo*"), "leave_out": ("*build*", "stdout: host*")}
    a, b, c = (observe(text.format(*x), **flags) for x in ((1.5, 1, "a"), (1.5, 2, "b"), (2.5, 1, "a")))
    assert a.bits == b.bits != c.bits and a.numbers == [1.5, 0.5]
    assert set(a.left_out.values()) == {"--leave-out"} and "'*typo*' matches nothing" in a.manifest.notes[0]
    assert observe(text, leave_out=("stdout:*",), keep=("stdout: loss *",)).numbers == [0.5]
    assert observe("took 1.5 s, loss 2", keep=("*",)).numbers == [2]


@pytest.mark.parametrize(
    ("source", "printed", "is_result"),
    [
        ("print('Trained 10 epochs')", "Trained 10 epochs", False),
        ("import time\nprint(f'Done in {time.time() - time.time()} s')", "Done in 0.5 s", False),
        ("print('=' * 9)", "=========", False),
        ("print('Predicted', label)", "Predicted cat", True),
        ("print(label)", "cat", True),
        ("if p: print('cat')\nelse: print('dog')", "cat", True),
        ("if cached: print('already done')\nelse: train()", "already done", False),
    ],
)
def test_fixed_text_and_timings_alone_are_no_result(observe, source, printed, is_result):
    assert observe(printed, source=source).has_result == is_result


def test_the_order_of_childrens_lines_does_not_matter_but_their_pairing_does(observe):
    a, b, c = (observe(children=text) for text in ("k 1 v 5\nk 2 v 6\n", "k 2 v 6\nk 1 v 5\n", "k 1 v 6\nk 2 v 5\n"))
    assert a.bits == b.bits != c.bits


def test_a_printed_secret_is_in_no_name(observe, monkeypatch):
    results = []
    for secret in ("s3cr3t-1234567", "0th3r-98765432"):
        monkeypatch.setenv("MY_API_KEY", secret)
        results.append(observe(f"login with {secret}\nloss 0.5 {secret}\n"))
        assert secret[:5] not in repr(results[-1].manifest)
    assert results[0].bits == results[1].bits


def test_lines_past_the_limit_on_names_are_still_compared(observe):
    text = "".join(f"item_{index} ok\nname_{index} 1\n" for index in range(1100))
    a = observe(text + "last 1\nend")
    assert len(a.bits) < 2010
    assert observe(text + "last 2\nend").bits != a.bits != observe(text + "last 1\nEnd").bits


@pytest.mark.parametrize("piece", ["1 ", "1.5 s ", "time_", "a", "\r5%", "[", "1,", "x.py:1 ", "a: 1 ", "9"])
def test_a_huge_line_takes_linear_time(observe, piece):
    started = time.process_time()
    observe("x " + piece * (15_000 // len(piece)) + "\n", source="print('x', a, 'y', b, c, 'z')")
    assert time.process_time() - started < 2


@pytest.mark.slow
def test_memory_does_not_grow_with_the_output(observe):
    text = "".join(f"step {step} loss {step / 7:.4f}\n" for step in range(300_000)).encode()
    tracemalloc.start()
    seen = observe(text, leave_out=("*step {}*",))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert seen.numbers == [float(f"{step / 7:.4f}") for step in range(300_000)]
    # Reading the values back for this test takes 12 MB.
    assert peak < 25e6

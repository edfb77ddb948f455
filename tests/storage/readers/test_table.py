"""CSV and TSV files as pandas, R and Excel write them."""

import json
from pathlib import Path

import numpy as np
import pytest

import repro_audit
from repro_audit.cli.main import exit_code
from repro_audit.errors import AuditError
from repro_audit.storage.readers import ReadOptions, open_bundle
from tests.storage.readers.savers import contents

pd = pytest.importorskip("pandas")
NAN = float("nan")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(content, name="a.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def diff(a, b, *options):
    return exit_code(["diff", save(a), save(b, "b.csv"), *options])


@pytest.mark.parametrize(
    "content",
    [
        "name,x,n\nA b,1234.5,1\n#2,,2\n",
        ",name,x,n\n0,A b,1234.5,1\n1,#2,,2\n",
        '"name","x","n"\n"A b",1234.5,1\n"#2",NA,2\n',
        '"name";"x";"n"\n"A b";1234,5;1\n"#2";NA;2\n',
        '"name" "x" "n"\n"A b" 1234.5 1\n"#2" NA 2\n',
        '\ufeffname,x,n\r\nA b,"1,234.50",1\r\n#2,#N/A,2\r\n',
        "sep=;\nname;x;n\nA b;1.234,5;1\n#2;;2\n",
        "name\tx\tn\r\nA b\t1234.5\t1\r\n#2\t\t2\r\n".encode("utf-16"),
        "Results,,\n,,\nname,x,n\nA b,1234.5,1\n#2,,2\n",
        "Results of run\n\n# a comment\nname|x|n\nA b|1234.5|1\n\n#2|nan|2\n\n",
        "name,x,n\nA b,1234.5,1,\n#2,,2,\n",
        "```csv\nname, x, n\nA b, 1234.5, 1\n#2, , 2\n```\n",
        ",n,x,name,\n,1,1234.5,A b,\n,2,,#2,\n",
    ],
)
def test_every_spelling_of_a_table_gives_the_same_columns(content):
    np.testing.assert_equal(contents(save(content)), {"x": [1234.5, NAN], "n": [1, 2]})
    assert open_bundle("a.csv").others == {"name": "['A b', '#2']"}


@pytest.mark.parametrize("header", ['"","x","y"', '"x","y"'])
@pytest.mark.parametrize("separator", ",\t ")
def test_row_names_from_r(header, separator):
    save(f'{header}\n"1",0.5,2\n"2",0.25,3\n'.replace(",", separator))
    assert contents("a.csv") == {"(index)": [1, 2], "x": [0.5, 0.25], "y": [2, 3]}
    np.save("m.npy", [[0.5, 2], [0.25, 3]])
    assert exit_code(["diff", "a.csv", "m.npy"]) == 0


@pytest.mark.parametrize("how", [{}, {"sep": "\t"}, {"sep": ";", "decimal": ","}, {"quoting": 1}, {"na_rep": "NA"}])
def test_a_frame_comes_back_as_pandas_wrote_it(how):
    numbers = {"mAP@0.5": [0.1, NAN, 1e-30], "id": [2**62 + 1, 2, 3], "ok": [True, False, True]}
    texts = {
        "file": ["0001.jpg", "a,b;c", 'two\n#lines "quoted"'],
        "time": ["12:30:01", "12:30:02", "12:30:03"],
        "day": ["2024-01-01", "2024-01-02", "2024-01-03"],
        "zip": ["007", "7", "70"],
    }
    pd.DataFrame(numbers | texts, index=[5, 3, 9]).to_csv("a.csv", **how)
    np.testing.assert_equal(contents("a.csv"), {"(index)": [5, 3, 9], **numbers})
    assert open_bundle("a.csv").others == {name: repr(cells) for name, cells in texts.items()}


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("a,b\n.1,.2\n,\n.3,.4\n", "a,b\n.1,.2\n.3,.4\n"),
        ("a,b\n.1,.2\n,\n", "a,b\n.1,.2\n"),
        (",\n.1,.2\n", ".1,.2\n"),
        ("a,b\n.1,\n.3,\n", "a,b\n,.1\n,.3\n"),
        (".1,\n.3,\n", ",.1\n,.3\n"),
        (".1\t\t1\n.3\t\t1\n", "\t.1\t1\n\t.3\t1\n"),
        ("a\n1\n\n2\n", "a\n1\n2\n"),
        ("a,b\nred,.1\n#ff0000,.5\n", "a,b\nred,.1\n#ff0000,9.9\n"),
        ("a,b\nred,.1\n# 1,.5\n", "a,b\nred,.1\n# 1,9.9\n"),
        ("1,.1\n#2,.5\n", "1,.1\n#2,9.9\n"),
        ("a,b\n#ff0000,x\n", "a,b\n#ff0000,y\n"),
        ("a,b\n1,2\n", "b,a\n1,2\n"),
        ("a,b\n1,2\n", "a,c\n1,2\n"),
        ("a\n1\n", "b\n1\n"),
        ("a,a\n1,2\n", "a,a\n1,3\n"),
        (",a\n0,.5\n1,.5\n", ",a\n1,.5\n0,.5\n"),
        ("id,x\n9007199254740993,1\n,2\n", "id,x\n9007199254740992,1\n,2\n"),
        ("a,b\nx ,1\n", "a,b\nx,1\n"),
        (b"a,b\n\xe9,1\n", b"a,b\n\xe8,1\n"),
        ("best: 0.5\na,b,c\n1,2,3\n", "best: 0.6\na,b,c\n1,2,3\n"),
        ("cat,1.5\ndog,2.5\n", "cat,1.5\ncow,2.5\n"),
        ("c,v\nNone,1\nNone,2\n", "c,v\nNA,1\nNA,2\n"),
        ("c,v\nNone,1\n0.5,2\n", "c,v\nNA,1\n0.5,2\n"),
        ("c,v\nNA,1\n,2\n", "c,v\n,1\nNA,2\n"),
        ("# rmse=0.31\n1.5\n", "# rmse=0.32\n1.5\n"),
        ("# rmse=0.31\n1.5\n", "1.5\n"),
        ("# converged\n1.5\n", "# diverged\n1.5\n"),
        ("# x y\n1.5 2\n", "# y x\n1.5 2\n"),
        ("# peak on 2021-03-01\n1.5\n", "# peak on 2021-03-02\n1.5\n"),
        ("a,b\n1,2\n# total: 3\n", "a,b\n1,2\n# total: 4\n"),
        ("Best is svm\n\na,b\n1,2\n3,4\n", "Best is knn\n\na,b\n1,2\n3,4\n"),
    ],
)
@pytest.mark.medium
def test_tables_that_differ_never_pass(a, b):
    assert (diff(a, a), diff(b, b), diff(a, b), diff(b, a)) == (0, 0, 1, 1)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("c,v\nNA,1\n0.5,2\n", "c,v\n,1\n0.5,2\n"),
        ("c,v\nNA,1\nNA,2\n", "c,v\n,1\n,2\n"),
        ("# x y\n1.5 2\n", "1.5 2\n"),
        (
            "# Created by solve.py on 2026-01-02 10:11:12.5\n1.5\n",
            "#Created by solve.py on 2026-03-04 01:02:03.25\n1.5\n",
        ),
        ("# Fri Jan  2 10:11:12 2026\n1.5\n", "# Wed Mar  4 01:02:03 2026\n1.5\n"),
        ("sep=;\nRun A;\n;\na;b\n1;2\n", "Run A\n\na,b\n1,2\n"),
    ],
)
def test_the_same_table_passes_however_it_was_saved(a, b):
    assert diff(a, b) == diff(b, a) == 0


def test_comments_count_in_folders_and_can_be_ignored():
    for side, rmse in ("a", 0.31), ("b", 0.32):
        Path(side).mkdir()
        np.savetxt(f"{side}/out.txt", [1.5], header=f"rmse={rmse}")
    np.save("c.npy", [1.5])
    assert exit_code(["diff", "a", "b"]) == 1 and not repro_audit.diff("a/out.txt", "b/out.txt").passed
    assert exit_code(["diff", "a", "b", "--ignore", "*(comments)"]) == exit_code(["diff", "a/out.txt", "c.npy"]) == 0


def test_columns_pair_by_title_and_take_a_tolerance():
    assert diff("a,b\n1.5,x\n", "b,a\nx,1.5\n") == 0
    assert diff("a;b\n1,5;x\n", "a,b\n1.501,x\n", "--atol", "0.01") == 0
    assert diff("a,t\n1.5,10:00\n", "a,t\n1.5,10:01\n", "--ignore", "t") == 0


def test_a_column_of_text_shows_the_row_that_differs(capsys):
    rows = [f"word{number},1\n" for number in range(500)]
    changed = [*rows[:321], "other,1\n", *rows[322:]]
    assert diff("".join(["w,n\n", *rows]), "".join(["w,n\n", *changed]), "--json", "-") == 1
    assert json.loads(capsys.readouterr().out)["others"] == [
        {"name": "w", "a": "'word321' at [321]", "b": "'other' at [321]"}
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\n1.5,1\n2.5x,2\n3.5,3\n", "'2.5x' on line 3 is not a number"),
        ("a;b\n1,234;1\n2,345;2\n", "'1,234' on line 2 has a comma that may mark decimals or thousands"),
    ],
)
def test_numbers_that_are_compared_as_text_say_why(content, cause):
    bundle = open_bundle(save(content))
    assert list(bundle.others) == ["a"] and cause in bundle.notes[0]


@pytest.mark.parametrize("content", ['n,x\n"1,200",0.5\n7,2\n', "n;x\n1.200;0,5\n7;2\n", "n;x\n1 200;0,5\n7;2\n"])
def test_another_column_says_which_mark_groups_thousands(content):
    assert contents(save(content)) == {"n": [1200, 7], "x": [0.5, 2]}


def test_a_short_row_is_refused_by_its_line():
    with pytest.raises(AuditError, match="line 4: 'y,3' has 2 columns, but line 1 has 3"):
        open_bundle(save('a,b,c\n"x\nx",1,2\ny,3\nz,4,5\n'))


def test_against_a_lone_tensor_a_table_is_a_matrix():
    matrix = np.sqrt(np.arange(6, dtype="f4")).reshape(3, 2)
    for side in "ab":
        Path(side).mkdir()
    pd.DataFrame(matrix).to_csv("a/out.csv")
    np.save("b/out.npy", matrix)
    np.save("other.npy", matrix[:, ::-1])
    assert exit_code(["diff", "a/out.csv", "b/out.npy"]) == exit_code(["diff", "b", "a"]) == 0
    assert exit_code(["diff", "a/out.csv", "other.npy"]) == 1
    assert np.float32(contents("a/out.csv", ReadOptions(join_columns=True))["output"]).tolist() == matrix.tolist()
    assert list(contents("a/out.csv:1")) == ["1"]


def test_two_levels_of_titles_and_many_rows():
    values = np.random.default_rng(0).standard_normal((20_000, 2))
    pd.DataFrame(values, columns=pd.MultiIndex.from_product([["loss"], ["mean", "std"]])).to_csv("a.csv", index=False)
    assert contents("a.csv") == {"loss.mean": values[:, 0].tolist(), "loss.std": values[:, 1].tolist()}


def test_the_columns_of_a_wide_table_keep_their_own_types(tmp_path):
    rows = [[f"c{i}" for i in range(300)], *([str(row), f"{row}.5", "NA" if row else "1"] * 100 for row in range(3))]
    (path := tmp_path / "wide.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    whole, halves, gaps = (open_bundle(str(path)).tensors[f"c{i}"].load() for i in (297, 298, 299))
    assert whole.dtype == "int64" and whole.tolist() == [0, 1, 2] and halves.tolist() == [0.5, 1.5, 2.5]
    assert repr(gaps.tolist()) == "[1.0, nan, nan]"


def test_a_repeated_title_hides_no_column(tmp_path):
    (path := tmp_path / "titles.csv").write_text("a,a,a.1,a\n1,2,3,4\n")
    assert [tensor.load().item() for tensor in open_bundle(str(path)).tensors.values()] == [1, 2, 3, 4]


def test_a_longer_last_row_in_a_column_of_words_is_named():
    with pytest.raises(AuditError, match="line 201: 'c,d' has 2 columns, but line 1 has 1"):
        open_bundle(save("label\n\n" + "cat\n" * 198 + "c,d\n" + "dog\n" * 5))


@pytest.mark.parametrize("odd", ["two\nlines\n\n# more", "#1", "", 'a "quote", too'])
@pytest.mark.parametrize("row", [1021, 1022, 1023, 2047, 2999])
def test_an_odd_cell_at_the_end_of_a_batch_is_read_as_it_was_written(odd, row):
    frame = pd.DataFrame({"name": [f"n{number}" for number in range(3000)], "x": np.arange(3000) / 7})
    frame.loc[row, "name"] = odd
    frame.to_csv("a.csv", index=False)
    bundle = open_bundle("a.csv")
    assert json.loads(bundle.text_columns[bundle.others["name"]]) == frame.name.tolist()
    assert bundle.tensors["x"].load().tolist() == frame.x.tolist()

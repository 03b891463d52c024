import re
import zipfile

import numpy as np
import pandas as pd
import pytest

from jaxpretrain.io import ReadOptions, read_table, to_dataset
from jaxpretrain.storage.files import atomic, write_csv
from jaxpretrain.tables.columns.encoder import encode
from jaxpretrain.tables.reading import grids
from jaxpretrain.tables.reading.frames import frame_for
from jaxpretrain.tables.reading.numerals import Numerals

HEADER = "width,height,colour,kind"
ROWS = ["1.5,10,red,cat", "2.25,,blue,dog", "-3.5,30,red,", "4,45,green,cat", "5.5,52,blue,dog"]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"
X = [
    [1.5, 10, 0, 0, 1],
    [2.25, np.nan, 1, 0, 0],
    [-3.5, 30, 0, 0, 1],
    [4, 45, 0, 1, 0],
    [5.5, 52, 1, 0, 0],
]


@pytest.fixture
def load(tmp_path):
    def load(content, target="kind", task=None, unlabeled=None, **options):
        path = tmp_path / "table [1].csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return to_dataset(read_table(path, ReadOptions(**options)), target, task, unlabeled)

    return load


def codes(data):
    return np.nan_to_num(data.y, nan=-1).tolist()


def assert_clean(data):
    np.testing.assert_array_equal(data.X, X)
    assert (codes(data), data.classes) == ([0, 1, -1, 0, 1], ["cat", "dog"])


ORDINARY = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "padding": CLEAN.replace(",", " , "),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "empty rows": "\n" + CLEAN.replace("dog\n", "dog\n\n,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "title": "Animals of 2024\n" + CLEAN,
    "padded title": "Animals,,,\n,,,\n" + CLEAN,
    "upper case": CLEAN.replace(HEADER, HEADER.upper()).replace("45,green", "45,GREEN"),
    "question mark": CLEAN.replace(",,", ",?,").replace("red,\n", "red,?\n"),
    "padded NA": CLEAN.replace(",,", ",NA ,").replace("red,\n", "red,NA \n"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "remarks": "# Exported: 2024,by,me\n" + CLEAN,
    "row of units": CLEAN.replace("kind\n", "kind\ncm,(m),,\n"),
    "padded quotes": re.sub(r"[^,\n]+", r' "\g<0>" ', CLEAN),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_files_need_no_flag(load, name):
    assert_clean(load(ORDINARY[name]))


def test_a_byte_order_mark_is_no_part_of_a_name_when_utf_8_is_named(load):
    assert next(iter(load("\ufeff" + CLEAN, encoding="UTF8").frame)) == "width"


AMBIGUOUS = {
    "encoding": (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
    "stray word": (
        CLEAN.replace(",,", ",lost,"),
        "'lost' on line 3.*--na 'lost'",
        {"na": ["lost"]},
    ),
    "long row": (CLEAN + "\n1,2,red,cat,5\n", "Line 8 .*--skip-lines 8", {"skip_lines": {8}}),
    "short row": (
        CLEAN.replace("4,45", "7,red\n4,45"),
        "Line 5 .*--skip-lines 5",
        {"skip_lines": {5}},
    ),
    "second table": (
        CLEAN.replace("4,45", f"More,,,\n{HEADER}\n4,45"),
        "second table.*--skip-lines 5-6",
        {"skip_lines": {5, 6}},
    ),
    "title like a header": (
        "Animals,seen,in,2024\n" + CLEAN,
        "no column 'kind'.*--skip-rows",
        {"skip_rows": 1},
    ),
    "total": (CLEAN + "Total,137,,\n", "--skip-lines 7", {"skip_lines": {7}}),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_ambiguous_files_name_the_flag_that_mends_them(load, name):
    content, message, options = AMBIGUOUS[name]
    with pytest.raises(ValueError, match=message):
        load(content)
    assert_clean(load(content, **options))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["absent"] * 9 + ["1.5", "2.5", "3"], "'absent' on line 2"),
        ([f"{v}.5%" for v in range(12)] + ["0.5"], r"different units \('%', 'none'\)"),
        ([f"{v}.5 kg" for v in range(12)] + ["900 g"], "'900 g' on line 14.*different units"),
        ([f"<{v}.5" for v in range(12)], "marks that cannot be read"),
        ([f'"1,{v}00"' for v in range(10)] + ["5", "6"], "reads two ways.*--decimal ,"),
        ([*map(str, range(11)), "inf"], "infinite on line 13"),
    ],
)
def test_numbers_never_silently_become_categories(load, cells, message):
    with pytest.raises(ValueError, match=message):
        load("size,kind\n" + "".join(f"{cell},{'ab'[i % 2]}\n" for i, cell in enumerate(cells)))


def test_a_unit_has_at_most_twelve_letters():
    cells = pd.Series(["3 " + "é" * letters for letters in (1, 12, 13)])
    np.testing.assert_array_equal(Numerals.read(cells).point, [3, 3, np.nan])


def test_other_formats_give_the_same_table(tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN)
    frame = pd.read_csv(tmp_path / "t.csv")
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    np.savez(
        tmp_path / "t.npz",
        x=frame.iloc[:, :2],
        **{n: frame[n].fillna("").to_numpy(str) for n in ("colour", "kind")},
    )
    for name in ("t.parquet", "t.xlsx", "t.npz"):
        assert_clean(to_dataset(read_table(tmp_path / name), "kind"))
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:200])
        with pytest.raises(ValueError, match=name):
            read_table(tmp_path / name)


def test_a_pickle_inside_an_npz_is_not_loaded(tmp_path):
    np.savez(tmp_path / "t.npz", y=np.array([{}, {}]))
    with pytest.raises(ValueError, match="allow_pickle"):
        read_table(tmp_path / "t.npz")


def test_identifiers_and_constants_are_left_out_and_reported(load, rng):
    frame = pd.DataFrame(
        {
            "n": np.arange(30),
            "user_id": rng.permutation(30) * 7,
            "name": [f"p{i}" for i in range(30)],
            "one": 1,
            "count": rng.permutation(30) * 3,
            "y": rng.normal(size=30),
        }
    )
    data = load(frame.to_csv(index=False), "Y")
    assert ([column.name for column in data.columns], data.task) == (["count"], "regression")
    for phrase in ("'n', 'user_id': a row identifier", "'name': text", "'one': constant"):
        assert phrase in " ".join(data.notes)


def test_a_misspelt_target_gets_the_nearest_names(load):
    with pytest.raises(ValueError, match="Did you mean 'height'"):
        load(CLEAN, "hieght")


def labeled(*labels):
    return "x,y\n" + "".join(f"{index / 2},{label}\n" for index, label in enumerate(labels))


@pytest.mark.parametrize("classes", [["a", "b"], ["0", "1"]])
def test_hard_input_15_minus_one_is_never_silently_a_class(load, classes):
    table = labeled(classes[0], -1, -1, -1, -1, classes[1])
    with pytest.raises(ValueError, match="--unlabeled=-1"):
        load(table, "y")
    data = load(table, "y", "classification", unlabeled="-1")
    assert (data.classes, codes(data)) == (classes, [0, -1, -1, -1, -1, 1])
    assert "-1" in load(table, "y", unlabeled="").classes


def test_hard_input_16_minus_and_plus_one_are_two_classes(load):
    data = load(labeled("-1", "+1", "", "-1", "+1"), "y")
    assert (data.classes, codes(data)) == (["-1", "+1"], [0, 1, -1, 0, 1])


def test_prediction_matches_columns_by_name(load, tmp_path):
    columns = load(CLEAN).columns
    (tmp_path / "new.csv").write_text("COLOUR;extra;Height;width\nBlue;x;7;1\npink;y;;2\n")
    table = read_table(tmp_path / "new.csv")
    np.testing.assert_array_equal(
        encode(columns, frame_for(table, columns)), [[1, 7, 1, 0, 0], [2, np.nan, 0, 0, 0]]
    )
    assert "no category 'pink'" in table.notes[0]
    with pytest.raises(ValueError, match=r"lacks 2 column.*'width', 'colour'"):
        frame_for(read_table(tmp_path / "new.csv", ReadOptions(drop=["width,colour"])), columns)


def test_oversized_files_are_refused_unread(tmp_path, monkeypatch):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(ValueError, match="the limit is 1 GiB"):
        read_table(tmp_path / "big.csv")
    monkeypatch.setattr(grids, "MOST_BYTES", 10_000)
    with zipfile.ZipFile(tmp_path / "packed.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", bytes(20_000))
    with pytest.raises(ValueError, match="20,000 bytes"):
        read_table(tmp_path / "packed.npz")


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    write_csv(tmp_path / "out.csv", pd.DataFrame({"=A1": ["=1+1", "@x", "-1", "+1", "-", "a=b"]}))
    assert (tmp_path / "out.csv").read_text().split() == [
        "'=A1",
        "'=1+1",
        "'@x",
        "-1",
        "+1",
        "-",
        "a=b",
    ]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def write_half():
        with atomic(tmp_path / "kept.txt") as partial:
            partial.write_text("ne")
            raise OSError("disk full")

    (tmp_path / "kept.txt").write_text("old")
    with pytest.raises(OSError, match="disk full"):
        write_half()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("labels", "mark"),
    [
        ([-2.5, 0.3, 1.7, 4.1, -1, -1, -1], "-1"),
        ([2.5, 0.3, 1.7, -999, -999, -999], "-999"),
        (["a", "b", "-", "-"], "-"),
    ],
)
def test_a_likely_mark_of_unlabeled_rows_is_never_silently_a_label(load, labels, mark):
    with pytest.raises(ValueError, match=f"--unlabeled={mark}. "):
        load(labeled(*labels), "y")
    assert f"rows are unlabeled, marked '{mark}'" in " ".join(
        load(labeled(*labels), "y", unlabeled=mark).notes
    )


def test_a_dot_is_unlabeled_and_plus_and_minus_are_classes(load):
    data = load(labeled("+", "-", ".", "-"), "y")
    assert (data.classes, codes(data)) == (["+", "-"], [0, 1, -1, 1])


def test_consecutive_years_are_no_identifier(load):
    data = load("year,y\n" + "".join(f"{1990 + i},{i / 3}\n" for i in range(20)), "y")
    assert data.columns[0].name == "year"


def test_a_header_that_lacks_a_name_is_named_as_the_cause(load):
    with pytest.raises(ValueError, match="header has 3 names and every row 4"):
        load(CLEAN.removeprefix("width,"))


def test_a_column_coded_another_way_is_refused(load, tmp_path):
    columns = load(CLEAN).columns
    (tmp_path / "new.csv").write_text(re.sub("red|blue|green", "7", CLEAN))
    with pytest.raises(ValueError, match="as in training: 'blue', 'green', 'red'"):
        frame_for(read_table(tmp_path / "new.csv"), columns)

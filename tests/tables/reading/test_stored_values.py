"""Files whose cells are not what they first seem."""

import datetime
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from jaxpretrain.io import ReadOptions, read_table, to_dataset
from jaxpretrain.tables.columns.encoder import ColumnEncoder
from jaxpretrain.tables.reading.frames import frame_for

ROWS = [["x", "y"], [1.5, "a"], [2.5, "b"], [4, "a"]]


@pytest.fixture
def workbook(tmp_path):
    def load(rows, hidden=(), stored=("", ""), **options):
        book, path = openpyxl.Workbook(), tmp_path / "t.xlsx"
        old = book.create_sheet("Old")
        old.sheet_state = "hidden"
        for sheet, cells in ((book.active, rows), (old, hidden)):
            for row in cells:
                sheet.append(row)
        book.save(path)
        with zipfile.ZipFile(path) as archive:
            parts = {name: archive.read(name).decode() for name in archive.namelist()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, part in parts.items():
                archive.writestr(name, part.replace("<v />", "<v></v>").replace(*stored))
        return to_dataset(read_table(path, ReadOptions(**options)), "y")

    return load


@pytest.fixture
def text(tmp_path):
    def load(content, **options):
        (tmp_path / "t.csv").write_text(content)
        return read_table(tmp_path / "t.csv", ReadOptions(**options))

    return load


def test_hard_input_34_a_hidden_sheet_is_read_only_by_name(workbook):
    larger = [["x", "y"], *([i / 2, "uv"[i % 2]] for i in range(9))]
    assert workbook(ROWS, larger).X.ravel().tolist() == [1.5, 2.5, 4]
    for sheet in ("Old", "old", "2"):
        assert workbook(ROWS, larger, sheet=sheet).classes == ["u", "v"]
    with pytest.raises(ValueError, match=r"no sheet 'New'. There are 'Sheet', 'Old'"):
        workbook(ROWS, sheet="New")


def test_hard_input_35_an_error_cell_is_named(workbook, text):
    with pytest.raises(ValueError, match=r"'y' holds the error #REF! in cell B5.*--na '#REF!'"):
        workbook([*ROWS, [5, "#REF!"]])
    assert np.isnan(workbook([*ROWS, [5, "#REF!"]], na=["#REF!"]).y[3])
    with pytest.raises(ValueError, match=r"#DIV/0! in cell A5"):
        workbook([*ROWS, ["#DIV/0!", "b"]])
    with pytest.raises(ValueError, match=r"#REF! on line 4"):
        to_dataset(text("x,y\n1,a\n2,b\n3,#REF!\n"), "y")


def test_hard_input_35_a_formula_needs_its_stored_value(workbook):
    rows = [*ROWS, ["=A2*4", "b"]]
    with pytest.raises(
        ValueError, match=r"'x' has a formula with no stored value in cell A5. Open"
    ):
        workbook(rows)
    assert workbook(rows, stored=("<v></v>", "<v>6</v>")).X[3, 0] == 6
    # As =IF(..., "") is stored.
    assert np.isnan(workbook(rows, stored=('r="A5"', 'r="A5" t="str"')).X[3, 0])
    extra = [[*row, "=1" if index else "z"] for index, row in enumerate(ROWS)]
    assert workbook(extra, drop=["z"]).X.shape == (3, 1)


@pytest.mark.parametrize(
    "labels", [["007", "7", "12"], ["9007199254740992", "9007199254740993"], ["00", "0", "01"]]
)
def test_hard_input_36_codes_keep_their_spelling(text, labels):
    data = to_dataset(text("c,y\n" + "".join(f"{y},{y}\n" for y in labels), categorical=["c"]), "y")
    assert [data.classes[int(code)] for code in data.y] == labels
    assert data.X.shape == (len(labels), len(labels))


@pytest.mark.parametrize("title", ["", "Weights\n"])
@pytest.mark.parametrize("last", ["3,5;4,5;b", "3;4,5;b"])
def test_hard_input_37_commas_in_the_header_split_nothing(text, title, last):
    content = f"{title}x, cm;w, kg;y\n1,5;2,25;a\n{last}\n1,5;2,25;a\n"
    data = to_dataset(text(content, decimal=","), "y")
    assert (list(data.frame), data.X[0].tolist()) == (["x, cm", "w, kg"], [1.5, 2.25])
    np.testing.assert_array_equal(to_dataset(text(content), "y").X, data.X)


@pytest.mark.parametrize("name", ["tags", "tags;more"])
def test_semicolons_in_some_cells_split_nothing(text, name):
    rows = "1,a;b,u\n2,a;c,v\n" + ("3,c;b,u\n" if name == "tags" else "3,c,u\n")
    assert list(text(f"x,{name},y\n{rows}").cells) == ["x", name, "y"]


def test_hard_input_38_a_backslash_and_a_t_is_a_tab(text):
    assert list(text("a,b\ty\n1,2\tu\n", sep="\\t").cells) == ["a,b", "y"]


def test_dates_that_read_both_ways_ask_for_the_flag(text):
    content = "when,y\n01/02/2024,1.5\n03/04/2024,2.5\n-,3.5\n"
    with pytest.raises(ValueError, match=r"'01/02/2024' could be .*--dates day-first"):
        to_dataset(text(content), "y")
    for order, first in [("day-first", "2024-02-01"), ("month-first", "2024-01-02")]:
        data = to_dataset(text(content, dates=order), "y")
        assert data.frame["when"].iloc[0] == pd.Timestamp(first)
    with pytest.raises(ValueError, match=r"--dates day-first"):
        frame_for(text(content), data.columns)
    with pytest.raises(ValueError, match=r"'31/02/2024' on line 4, where dates belong"):
        to_dataset(text(content.replace("-", "31/02/2024"), dates="day-first"), "y")


def test_dates_and_durations_are_the_same_in_every_format(tmp_path, workbook):
    start, hour = datetime.datetime(2024, 1, 1), datetime.timedelta(hours=1)
    rows = [[start + 17 * i * hour, 5 * i * hour, i / 2] for i in range(30)]
    frame = pd.DataFrame(rows, columns=["when", "wait", "y"])
    expected = workbook([list(frame), *rows]).X
    np.testing.assert_allclose(expected[:, [0, -1]], [19723, 0] + np.outer(range(30), [17, 5]) / 24)
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    for name in ("t.csv", "t.parquet"):
        np.testing.assert_array_equal(to_dataset(read_table(tmp_path / name), "y").X, expected)


def test_keep_overrules_a_guess_and_few_labels_allows_an_empty_target(text):
    content = "n,x,y\n" + "".join(f"{i},{i % 3},\n" for i in range(30))
    assert to_dataset(text(content), "y", few_labels=True).X.shape == (30, 1)
    data = to_dataset(text(content + "30,1,a\n", keep=["N"]), "y", few_labels=True)
    assert (data.X.shape, data.kinds, data.classes) == ((31, 2), {"n": "number"}, ["a"])


def test_serial_dates_are_dates_and_a_full_stop_makes_no_class(text):
    data = to_dataset(
        text("Sale date,candidates,y\n45292,45292,dog\n45300.5,3e4,Dog.\n,3e4,cat\n"), "y"
    )
    assert data.frame.iloc[1].tolist() == [pd.Timestamp("2024-01-09 12:00"), 3e4]
    assert data.y.tolist() == [1, 1, 0]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_file_and_the_equal_data_frame_get_the_same_kinds(tmp_path, rng, suffix):
    days, flags = pd.date_range("2024-01-01", periods=40), rng.random(40) < 0.5
    columns = {
        "size": (rng.normal(size=40), "number"),
        "paid": (flags, "boolean"),
        "asked": ([None, *flags[1:].tolist()], "boolean"),
        "side": (["up", "down"] * 20, "category"),
        "seen": (days.strftime("%d %b %Y"), "date"),
        "sent": (days.strftime("%Y%m%d").astype(int), "date"),
        "sale date": (45292 + np.arange(40), "date"),
        "wait": ([f"{hour}:30" for hour in range(40)], "duration"),
        "id": (np.arange(40), "left out"),
    }
    frame = pd.DataFrame({name: cells for name, (cells, _) in columns.items()})
    getattr(frame.assign(y=frame["size"]), f"to_{suffix}")(tmp_path / f"t.{suffix}", index=False)
    table = read_table(tmp_path / f"t.{suffix}")
    data, encoder = to_dataset(table, "y"), ColumnEncoder.fit(frame)
    assert data.encoder.kinds == encoder.kinds == [kind for _, kind in columns.values()]
    again = frame_for(table, data.columns).reindex(columns=frame.columns)
    for cells in (data.frame, again):
        np.testing.assert_allclose(data.encoder.transform(cells), encoder.transform(frame))


def test_one_serial_number_among_written_dates_empties_no_other_cell(text):
    with pytest.raises(ValueError, match="'45294' on line 4, where dates belong"):
        to_dataset(text("when,y\n2024-01-01,1.5\n2024-01-02,2.5\n45294,3.5\n"), "y")

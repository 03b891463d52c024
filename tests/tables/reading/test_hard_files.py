"""Quotes, number formats, files that unpack to far more than their size, and batches."""

import csv
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from jaxpretrain.io import ReadOptions, read_batches, read_table, to_dataset
from jaxpretrain.tables.reading import layout, sheets
from jaxpretrain.tables.reading.frames import frame_for


@pytest.fixture
def text(tmp_path):
    def load(content, **options):
        (tmp_path / "t.csv").write_text(content, encoding="utf-8")
        return read_table(tmp_path / "t.csv", ReadOptions(**options))

    return load


def peak_bytes(function):
    """Python's and NumPy's peak, plus all that Arrow allocated."""
    before = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        result = function()
        return result, tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes() - before
    finally:
        tracemalloc.stop()


def test_hard_input_52_separators_in_quotes_take_no_memory(text):
    rows = ["a,b,c,d", *(f"{i},2,3,x" for i in range(20_000))]
    _, plain = peak_bytes(lambda: text("\n".join(rows)))
    rows[7] = f'1,2,3,"{"," * 3000}"'
    table, quoted = peak_bytes(lambda: text("\n".join(rows)))
    assert (table.cells.shape, table.cells.loc[8, "d"]) == ((20_000, 4), "," * 3000)
    assert quoted < 1.5 * plain
    assert text("a,b,c\n" + f'1,"{"," * 10_000}",2\n' * 20).cells.shape == (20, 3)


def test_one_long_row_widens_no_other(text):
    def refused():
        with pytest.raises(ValueError, match="Line 3 has 9001 cell"):
            text("a,b\n1,2\n" + "1," * 9000 + "1\n" + "1,2\n" * 20_000)

    assert peak_bytes(refused)[1] < 2e7


@pytest.mark.parametrize(
    ("content", "cells", "lines"),
    [
        ("sep=;\na;b\n1,5;x\n2;y\n", ["x", "y"], [3, 4]),
        ('\ufeff"sep=|"\r\na|b\r\n1|x;1\r\n2|y;2\r\n', ["x;1", "y;2"], [3, 4]),
        ("sep=\t\na\tb\n1\tx\n", ["x"], [3]),
        ('a\tb\n1\t"Hi" he said\n2\t"Bye"\n', ['"Hi" he said', '"Bye"'], [2, 3]),
        ('a,b\n1,"Hi" he said\n2,5" pipe\n', ['"Hi" he said', '5" pipe'], [2, 3]),
        ('a\tb\n1\t"open\n2\tplain\n', ['"open', "plain"], [2, 3]),
        ('a\tb\n1\t"\n2\t"\n', ['"', '"'], [2, 3]),
        ('a,b\n1,"one\n\n  \ntwo"\n\n2,y\n', ["one\n\n  \ntwo", "y"], [2, 7]),
        ('a\tb\n1\t"one\n\ntwo"\n2\t"say ""x"""\n', ["one\n\ntwo", 'say "x"'], [2, 5]),
        ('"a","b"\n1,"say \\"x\\", then"\n', ['say "x", then'], [2]),
        ("b\n104,98\n5\n1,5\n", ["104,98", "5", "1,5"], [2, 3, 4]),
    ],
)
def test_hard_input_55_each_cell_is_as_typed(text, content, cells, lines):
    table = text(content)
    assert (table.cells["b"].tolist(), table.cells.index.tolist()) == (cells, lines)


def test_a_broken_quote_among_quoted_cells_is_named(text):
    content = 'a,b\n1,"x, y"\n2,"open\n3,"z, w"\n'
    with pytest.raises(ValueError, match=r"Line 3 .*unclosed quote.*--skip-lines 3"):
        text(content)
    assert text(content, skip_lines={3}).cells["b"].tolist() == ["x, y", "z, w"]


@given(
    st.lists(st.text('ab ,;\t|"\n\\', max_size=8).map("x{}x".format), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_pandas_writes_is_read_back(tmp_path, cells, separator, quoting):
    frame = pd.DataFrame({"n": "1", "text": cells, "y": "u"})
    frame.to_csv(tmp_path / "t.csv", sep=separator, quoting=quoting, index=False)
    assert read_table(tmp_path / "t.csv").cells.to_numpy().tolist() == frame.to_numpy().tolist()


@pytest.mark.parametrize(
    ("separator", "cells", "note"),
    [
        (";", ["104,98", "1368,73", "-5"], "comma"),
        (";", ["104,98", "1.368,73", "-5,00"], "comma"),
        (";", ["104,98 €", "1\u202f368,73 €", "-5 €"], "'€'"),
        (",", ["104.98", '"1,368.73"', "-5"], "thousands"),
        (",", ['"104,98"', '"1368,73"', "-5"], "comma"),
        (";", ["104.98", "1'368.73", "-5"], "thousands"),
        (",", ["$104.98", '"$1,368.73"', "-$5.00"], "'$'"),
        (",", ["$104.98", '"$1,368.73"', "($5)"], "negative"),
        (",", ["USD 104.98", "USD 1368.73", "USD -5"], "'USD'"),
        (",", ["104.98", "1368.73", "5-"], "negative"),
        (",", ["104.98%", "1368.73%", "-5%"], "'%'"),
        ("\t", ["104.98 m²", "1368.73 m²", "\N{MINUS SIGN}5 m²"], "'m²'"),
    ],
)
def test_hard_input_61_numbers_that_read_one_way_need_no_flag(text, separator, cells, note):
    rows = [f"{cell}{separator}{cell}" for cell in cells]
    data = to_dataset(text("\n".join([f"x{separator}y", *rows])), "y")
    assert data.frame["x"].tolist() == data.y.tolist() == [104.98, 1368.73, -5]
    assert note in " ".join(data.notes)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x;z\n1,368;a\n12;b\n", None),
        ("x;z\n1.368;a\n12;b\n", None),
        ('x,z\n"$1,368",a\n$12,b\n', None),
        ("x;z;w\n1.368;0.5;1,5\n12;1.5;2,5\n", None),
        ("x,z\n1.368,a\n12,b\n", 1.368),
        ("x;z\n1,368;a\n0,125;b\n", 1.368),
        ("x;z\n1,368;1,5\n12;2\n", 1.368),
        ("x;z\n1.368;1,5\n12;2\n", 1368),
        ('x,z\n"1,368",1.5\n12,2\n', 1368),
        ('x,z\n"1,368",a\n"1,200,000",b\n', 1368),
    ],
)
def test_hard_input_61_only_a_column_that_reads_both_ways_asks(text, content, expected):
    if expected is None:
        with pytest.raises(ValueError, match=r"on line 2, which reads two ways.*--decimal"):
            text(content).numbers("x")
        assert {text(content, decimal=mark).numbers("x")[0] for mark in ".,"} == {1.368, 1368}
    else:
        assert text(content).numbers("x")[0] == expected


def test_codes_with_digits_stay_words(text):
    table = text("dose;seat;answers\n5mg;12A;1,1\n10mg;3C;1,10\n5mg;7F;1,1\n")
    assert table.numbers("dose") is table.numbers("seat") is None
    assert table.keys(table.words("answers")).nunique() == 2


def test_a_stored_number_is_not_read_by_the_marks_of_text(tmp_path):
    frame = pd.DataFrame({"stored": [1.368, 2.125], "typed": ["1,5", "1.368"]})
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    table = read_table(tmp_path / "t.xlsx")
    assert [table.numbers(name).tolist() for name in frame] == [[1.368, 2.125], [1.5, 1368]]


@pytest.mark.parametrize("kind", ["dictionary", "list", "prefixes", "fixed"])
def test_hard_input_53_parquet_that_repeats_a_long_text_is_refused_unpacked(tmp_path, kind):
    rows = 600_000 if kind in ("dictionary", "list") else 8_000
    value = pa.array([b"x" * 10_000], pa.binary(10_000) if kind == "fixed" else pa.string())
    column = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), value)
    settings = {"store_schema": False, "compression": "zstd"}
    if kind == "list":
        column = pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32), column)
    elif kind != "dictionary":
        column = column.dictionary_decode()
    if kind == "prefixes":
        settings |= {"use_dictionary": False, "column_encoding": {"long": "DELTA_BYTE_ARRAY"}}
    path = tmp_path / "t.parquet"
    parquet.write_table(pa.table({"x": np.zeros(rows), "long": column}), path, **settings)
    for read in (read_table, lambda path: next(read_batches(path))):
        with pytest.raises(ValueError, match=r"the limit for a file of its size.*--drop"):
            read(path)
    assert read_table(path, ReadOptions(drop=["long"])).cells.shape == (rows, 1)


def test_hard_input_53_far_cells_of_a_workbook_cost_only_themselves(tmp_path, monkeypatch):
    book, bold = openpyxl.Workbook(), openpyxl.styles.Font(bold=True)
    book.active.append(["x", "y"])
    for row in range(2, 302):
        book.active.cell(row, 1, row), book.active.cell(row, 2, "a")
        book.active.cell(row, 16_384).font = bold
    book.active.cell(1_048_576, 16_384).font = bold
    book.save(tmp_path / "t.xlsx")
    table, peak = peak_bytes(lambda: read_table(tmp_path / "t.xlsx"))
    assert table.cells.shape == (300, 2)
    assert peak < 5e6  # padded rows take 40 MB
    for row in range(302, 700):
        book.active.cell(row, row, 1)
    book.save(tmp_path / "t.xlsx")
    monkeypatch.setattr(sheets, "_MOST_SCATTERED", 1000)
    with pytest.raises(ValueError, match="scatters 1,000 cells"):
        read_table(tmp_path / "t.xlsx")


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "npz"])
def test_batches_join_to_the_whole_table(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(layout, "_BLOCK_CELLS", 50)
    frame = pd.DataFrame({"x": np.arange(45) / 2, "word": list("abc") * 15, "z": 1})
    path, options = tmp_path / f"t.{suffix}", ReadOptions(skip_lines={9}, drop=["z"])
    if suffix == "npz":
        np.savez(path, x=frame["x"], z=frame["z"])
    else:
        getattr(frame.rename_axis("id"), f"to_{suffix}".replace("xlsx", "excel"))(path)
    batches = [table.cells for table in read_batches(path, options, 20)]
    assert len(batches) == 3
    whole = read_table(path, options).cells
    pd.testing.assert_frame_equal(pd.concat(batches), whole)
    assert (len(whole), "id" in whole) == (44, suffix != "npz")


def test_a_later_batch_is_read_as_the_earlier_ones_showed(tmp_path):
    rows = ["1,5;31/01/2024;a;1"] * 3 + ["2,5;30/01/2024;b;2"] * 2 + ["1,368;01/02/2024;c;3"] * 5
    (tmp_path / "t.csv").write_text("\n".join(["x;day;kind;y", *rows[:5]]))
    columns = to_dataset(read_table(tmp_path / "t.csv"), "y").columns
    (tmp_path / "t.csv").write_text("\n".join(["x;day;kind;y", *rows]))
    _, last = (frame_for(table, columns) for table in read_batches(tmp_path / "t.csv", rows=5))
    assert last.iloc[0].tolist() == [1.368, pd.Timestamp("2024-02-01"), "c"]


def test_batches_take_flat_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "_BLOCK_CELLS", 2000)

    def peak(rows):
        (tmp_path / "t.csv").write_text("a,b\n" + '1.5,"x"\n' * rows)
        return peak_bytes(lambda: sum(1 for _ in read_batches(tmp_path / "t.csv", rows=1000)))[1]

    assert peak(30_000) < 1.5 * peak(3_000)


def workbook(path, rows, formats):
    sheet = openpyxl.Workbook().active
    for row in rows:
        sheet.append(row)
    for column, number_format in zip(sheet.iter_cols(min_row=2), formats, strict=True):
        for cell in column:
            cell.number_format = number_format
    sheet.parent.save(path)
    return read_table(path)


def test_hard_input_65_a_workbooks_cell_means_what_it_shows(text, tmp_path):
    shares = np.arange(1, 41)
    shown = text(
        "a,b,c,code,y\n" + "".join(f"{s}%,{s / 8}%,{s}%,{s % 3:03},{s}.5\n" for s in shares)
    )
    rows = [["a", "b", "c", "code"], *([s / 100, s / 800, s, s % 3] for s in shares.tolist())]
    book = workbook(tmp_path / "t.xlsx", rows, ["0%", "0.000%;[Red]-0%", '0"%"', "000"])
    shown = shown.with_cells(shown.cells, categorical=["code"])
    columns = to_dataset(shown, "y").columns
    pd.testing.assert_frame_equal(frame_for(book, columns), frame_for(shown, columns))


def test_a_model_that_knows_percentages_as_fractions_still_gets_fractions(text, tmp_path):
    shares = np.arange(1, 41) / 100
    columns = to_dataset(text("a,y\n" + "".join(f"{s},{s}\n" for s in shares)), "y").columns
    book = workbook(tmp_path / "t.xlsx", [["a"], [0.15], [0.3]], ["0%"])
    assert frame_for(book, columns)["a"].tolist() == [0.15, 0.3]


def test_hard_input_66_lists_are_a_vector_and_bytes_are_refused_by_name(tmp_path, rng):
    vectors, path = rng.normal(size=(30, 40)), tmp_path / "t.parquet"
    columns = {
        "v": [None, *vectors[1:].tolist()],
        "place": vectors[:, :2].tolist(),
        "y": vectors[:, 0],
    }
    parquet.write_table(pa.table(columns), path)
    data = to_dataset(read_table(path), "y")
    assert [column.kind for column in data.columns] == ["vector"] * 40 + ["number"] * 2
    np.testing.assert_array_equal(data.X[1:], np.c_[vectors, vectors[:, :2]][1:])
    parts = [frame_for(batch, data.columns) for batch in read_batches(path, rows=1)]
    np.testing.assert_array_equal(pd.concat(parts), data.X)
    for cells in ([b"\x89PNG"] * 30, [{"a": 1}] * 30, [["a"]] * 30, [[1.0], [1.0, 2.0]] * 15):
        parquet.write_table(pa.table(columns | {"odd": cells}), path)
        with pytest.raises(ValueError, match=r"column 'odd' holds .*--drop"):
            read_table(path)
        assert "odd" not in read_table(path, ReadOptions(drop=["odd"])).cells

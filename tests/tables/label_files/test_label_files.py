"""Labels reach their own rows, whatever a spreadsheet or a changed table did to the files."""

import codecs
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxpretrain.io import ReadOptions, read_table, to_dataset
from jaxpretrain.tables.label_files.files import LabelFiles
from jaxpretrain.tables.label_files.merging import add_labels

ROWS = [31, 4, 17, 9, 22, 38]
TRUTH = {f"{row:03d}": row + 0.125 for row in ROWS}


def write(path, rows, random, version=2):
    table = read_table("t.csv")
    LabelFiles(table, "y").write(Path(path), table, np.array(rows), [""] * len(rows) * random)
    if version == 1:
        edit(lambda file: file.drop(columns=["draw", "row key"], errors="ignore"), path)


def in_both_versions(test):
    return pytest.mark.parametrize("table", [1, 2], indirect=True)(test)


@pytest.fixture
def table(request, tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(
        {
            "code": [f"{row:03d}" for row in range(40)],
            "size": rng.normal(size=40),
            "day": pd.date_range("2024-01-05 08:30:15", periods=40).astype(str),
            "line": rng.choice(["=a+b", "Café  au lait", "NA"], 40),
            "card": [str(4_000_000_000_000_000 + 10**13 * row + 7) for row in range(40)],
            "y": "",
        }
    )
    frame.to_csv("t.csv", index=False)
    write("a.csv", ROWS, random=True, version=getattr(request, "param", 2))
    edit(lambda file: file.assign(y=TRUTH.values()))
    return frame


def edit(change, path="a.csv", out=None):
    change(pd.read_csv(path, dtype=str, keep_default_na=False)).to_csv(out or path, index=False)


def merged(*paths, identifier=None, unlabeled=None, **options):
    table = read_table("t.csv", ReadOptions(**options))
    return add_labels(table, list(map(Path, paths or ["a.csv"])), "y", identifier, unlabeled or ())


def labels(*paths, **settings):
    table = merged(*paths, **settings).table
    return pd.Series(table.numbers("y"), table.cells["code"]).dropna().to_dict()


def as_a_spreadsheet_holds_it():
    file = pd.read_csv("a.csv", parse_dates=["day"]).sort_values("size")
    return file.assign(card=file["card"].astype(float))


SAVERS = {
    "xlsx": lambda file: file.to_excel("b.xlsx", index=False),
    "german": lambda file: file.to_csv(
        "b.csv", sep=";", decimal=",", date_format="%d.%m.%Y %H:%M", index=False
    ),
    "american": lambda file: file.to_csv(
        "b.csv", date_format="%m/%d/%y %H:%M", float_format="%.6G", encoding="utf-8-sig"
    ),
    "rounded": lambda file: file.round({"size": 2}).to_csv("b.csv", index=False),
    "fewer columns": lambda file: file[["y", "code", "line"]].to_csv("b.csv", index=False),
}


@pytest.mark.parametrize("identifier", [None, "code"])
@pytest.mark.parametrize("saver", SAVERS)
@in_both_versions
def test_a_spreadsheet_moves_no_label(table, saver, identifier):
    SAVERS[saver](as_a_spreadsheet_holds_it())
    assert labels(*Path().glob("b.*"), identifier=identifier) == TRUTH


@pytest.mark.parametrize("identifier", [None, "code", "card"])
@pytest.mark.parametrize("change", ["insert", "delete", "sort"])
@in_both_versions
def test_labels_follow_rows_that_moved(table, change, identifier):
    SAVERS["american"](as_a_spreadsheet_holds_it())
    new = table[:1].assign(code="new", size=0.5, card="1")
    changed = {
        "insert": pd.concat([table[:10], new, table[10:]]),
        "delete": table.drop(12),
        "sort": table.sort_values("size"),
    }
    changed[change].to_csv("t.csv", index=False)
    assert labels("b.csv", identifier=identifier) == TRUTH


@in_both_versions
def test_an_edited_or_deleted_row_is_named(table):
    table.assign(size=table["size"].mask(table.index == 17, 99)).to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match=r"a.csv.*with line 19\. Line 19 has '99.0' in 'size'"):
        labels()
    assert labels(identifier="code") == TRUTH
    assert "'017' have changed" in " ".join(merged(identifier="code").table.notes)
    table.drop(9).to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match=r"with line 11\."):
        labels()
    with pytest.raises(ValueError, match="has the 'code' '009'"):
        labels(identifier="code")


@in_both_versions
def test_renumbered_identifiers_are_refused(table):
    table.assign(code=np.roll(table["code"], 1)).to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match="seem to name other rows"):
        labels(identifier="code")


def test_twins_are_told_apart_by_line_only_while_no_row_has_moved(table):
    twins = pd.DataFrame({"code": list("aaaabcd"), "y": ""})
    twins.to_csv("t.csv", index=False)
    write("a.csv", [2, 5], random=False, version=1)
    edit(lambda file: file.assign(y=[1, ""]))
    assert merged().table.cells["y"].tolist() == ["", "", "1", "", "", "", ""]
    pd.concat([twins[-1:], twins]).to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match="with line 4"):
        merged()


def test_a_key_finds_the_third_of_its_twins_wherever_they_move(table):
    twins = pd.DataFrame({"code": list("aaaabcd"), "y": ""})
    twins.to_csv("t.csv", index=False)
    write("a.csv", [2], random=False)
    edit(lambda file: file.assign(y=1))
    pd.concat([twins[-1:], twins]).to_csv("t.csv", index=False)
    assert np.flatnonzero(merged().answered).tolist() == [3]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file[["line", "y"]], "cannot be matched"),
        (lambda file: file.drop(columns="y"), "no column 'y'"),
        (lambda file: file.assign(selection="yes"), "how the row was chosen"),
        (lambda file: file.assign(y="1,368", size="x"), "reads two ways"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(table, change, message):
    edit(change)
    with pytest.raises(ValueError, match=f"label file a.csv.*{message}"):
        labels()


def test_disagreements_name_the_row_and_the_sources(table):
    edit(lambda file: file.assign(y=["31.1250", "5", "", "", "", ""]), out="b.csv")
    with pytest.raises(ValueError, match=r"1 row.*line 6 is '4.1250' in a.csv and '5' in b.csv"):
        labels("a.csv", "b.csv")
    assert labels("a.csv", "a.csv") == TRUTH
    table.assign(y=-1).to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match="'-1' in the table"):
        labels()
    assert labels(unlabeled=["-1"]) == TRUTH


def test_which_labels_count_as_random(table):
    table.assign(y=np.where(table.index.isin([0, 1, 9]), "7", "")).to_csv("t.csv", index=False)
    edit(lambda file: file.assign(y=["1", "2", "", "", "", ""]))
    write("b.csv", [1, 2, 4, 17], random=False)
    edit(lambda file: file.assign(y=["", "3", "2", "4"]), "b.csv")
    Path("own.csv").write_text("code,y\n5,1\n")
    found = merged("a.csv", "b.csv", "own.csv", identifier="code")
    assert np.flatnonzero(found.sampling.suggested).tolist() == [1, 2, 5, 17]


def test_each_file_has_its_own_decimal_mark(table):
    table.assign(y=["1.234", *[""] * 39]).to_csv("t.csv", index=False)
    file = as_a_spreadsheet_holds_it()
    file.assign(y=["2,5", "1.368", "1,368", "", "", ""]).to_csv(
        "b.csv", sep=";", decimal=",", index=False
    )
    assert sorted(labels("b.csv").values()) == [1.234, 1.368, 2.5, 1368]


@pytest.mark.parametrize(
    ("rare", "known"),
    [
        ("psoitive", "positive"),
        ("negativ", "negative"),
        ("ni", "no"),
        ("type 2", None),
        ("b", None),
    ],
)
def test_a_typing_slip_gets_a_warning(table, rare, known):
    classes = ["positive", "negative", "no", "type 1", "a"]
    table.assign(y=[*classes * 7, *classes[:4], rare]).to_csv("t.csv", index=False)
    warnings = [note for note in to_dataset(read_table("t.csv"), "y").notes if "slip" in note]
    assert len(warnings) == bool(known)
    assert all(f"{rare!r}, on line 41" in note and repr(known) in note for note in warnings)


def classes(*paths, marks=(), identifier=None):
    found = add_labels(
        read_table("t.csv"), list(map(Path, paths or ["a.csv"])), "y", identifier, marks
    )
    data = to_dataset(found.table, "y", "classification", marks)
    found.check_spellings()
    return data.classes


@pytest.mark.parametrize("identifier", [None, "code"])
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["typed.xlsx", "typed.csv"])
def test_a_file_that_went_through_libreoffice_puts_every_label_on_its_row(
    name, version, identifier, tmp_path
):
    folder = Path(__file__).parent / "libreoffice"
    table, path = read_table(folder / "table.csv"), folder / name
    if version == 1:
        read_table(path).cells.iloc[:, :-2].to_csv(path := tmp_path / "old.csv", index=False)
    found = add_labels(table.with_cells(table.cells.assign(y="")), [path], "y", identifier, ())
    cells = found.table.cells[found.answered]
    assert cells["y"].tolist() == ("étiquette " + cells["code"]).tolist()
    assert (len(cells), found.sampling.skipped.sum(), found.sampling.suggested.sum()) == (20, 0, 0)


def test_a_label_file_is_utf_8_whatever_the_tables_encoding(table):
    table.to_csv("t.csv", index=False, encoding="cp1252")
    assert labels(encoding="cp1252") == TRUTH
    Path("b.csv").write_text("code,y\n004,é\n", encoding="cp1252")
    with pytest.raises(ValueError, match=r"b\.csv is not in UTF-8\. Save it as CSV UTF-8"):
        labels("b.csv", encoding="cp1252")


def test_in_version_1_a_column_called_draw_is_the_tables(table):
    table.rename(columns={"y": "Draw"}).to_csv("t.csv", index=False)
    Path("b.csv").write_text("line,code,Draw,selection\n6,004,yes,random\n")
    found = add_labels(read_table("t.csv"), [Path("b.csv")], "Draw", None, ())
    assert found.table.cells["Draw"][found.answered].to_dict() == {6: "yes"}


def test_hard_input_63_excel_on_windows_is_told_the_encoding(table):
    write("b.csv", np.flatnonzero(table["line"].str.contains("Café")), random=False)
    assert Path("b.csv").read_bytes().startswith(codecs.BOM_UTF8)
    edit(lambda file: file.assign(y=TRUTH.values()).map(lambda c: str(c).encode().decode("cp1252")))
    assert labels() == TRUTH


@pytest.mark.parametrize("version", [1, 2])
def test_hard_input_64_rewritten_cells_move_no_label(table, version):
    cells = pd.DataFrame({"month": "2024-02", "ages": "3-5", "lap": "25:10"}, table.index)
    table.join(cells).to_csv("t.csv", index=False)
    write("a.csv", ROWS, random=True, version=version)
    edit(lambda file: file.assign(y=TRUTH.values(), month="Feb-24", ages="5-Mar", lap="25:10:00"))
    assert labels() == TRUTH


def test_a_key_alone_places_a_label_unless_the_cells_were_sorted_apart_from_it(table):
    edit(lambda file: file[["y", "row key"]], out="b.csv")
    table.sort_values("size").to_csv("t.csv", index=False)
    assert labels("b.csv") == labels("b.csv", drop=["size"]) == TRUTH
    edit(lambda file: file.assign(**{"row key": np.roll(file["row key"], 1)}))
    with pytest.raises(ValueError, match="key of one row and the cells of another"):
        labels()
    edit(lambda file: file.assign(**{"row key": file["row key"].str.replace("v2", "v3")}))
    with pytest.raises(ValueError, match="newer format"):
        labels()


@pytest.mark.parametrize(
    ("known", "respelt"),
    [
        ("2024-02", "Feb-24"),
        ("3-5", "5-Mar"),
        ("3-5", "2026-03-05"),
        ("25:10", "25:10:00"),
        ("01", "1"),
        ("5%", "5.00%"),
    ],
)
def test_hard_input_64_a_respelt_label_is_named_beside_its_class(table, known, respelt):
    table.assign(y=[known, known, "02", *[""] * 37]).to_csv("t.csv", index=False)
    edit(lambda file: file.assign(y=[respelt, "02"] * 3))
    with pytest.raises(ValueError, match="respelt") as refusal:
        classes(identifier="code")
    assert f"{known!r} on line 2" in str(refusal.value)
    assert re.search(rf"{respelt!r} on line \d of a.csv \(code '0\d\d'\)", str(refusal.value))


def test_classes_that_only_resemble_respellings_stay_apart(table):
    names = [
        "3-5",
        "5-3",
        "007",
        "7",
        "2024-01-02",
        "2024-02-01",
        "junior 2",
        "junior 2-3",
        "8-9",
        "8-9-10",
    ]
    table.assign(y=names * 4).to_csv("t.csv", index=False)
    assert sorted(to_dataset(read_table("t.csv"), "y", "classification").classes) == sorted(names)


def test_hard_input_64_a_label_copied_from_the_predictions_keeps_its_class(table):
    edit(lambda file: file.assign(y=["'-ve", "'+ve", "-ve", "+ve", "'-ve", "+ve"]))
    assert classes() == ["+ve", "-ve"]


def test_hard_input_67_no_answer_is_no_class_and_a_doubt_is_asked_about(table):
    edit(lambda file: file.assign(y=["a", "b", "Skip", "?", "unsure", "-1"]))
    with pytest.raises(ValueError, match=r"unsure on line 6 of a.csv \(code '022'\).*=unsure"):
        classes(identifier="code")
    with pytest.raises(ValueError, match=r"-1 on line 7 of a.csv \(the table's line 40\)"):
        classes(marks=["unsure"])
    assert classes(marks=["unsure", "-1"]) == ["a", "b"]
    assert classes(marks=["-1", ""]) == ["a", "b", "unsure"]
    table.assign(y=["skip", *[""] * 39]).to_csv("t.csv", index=False)
    assert len(classes(marks=["unsure", "-1", ""])) == 3

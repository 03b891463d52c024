"""Labels reach their own rows, whatever a spreadsheet or a changed table did to the files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxpretrain.io import ReadOptions, read_table, to_dataset
from jaxpretrain.io.label_files import add_labels, write_label_file

ROWS = [31, 4, 17, 9, 22, 38]
TRUTH = {f"{row:03d}": row + 0.125 for row in ROWS}


@pytest.fixture
def table(tmp_path, monkeypatch, rng):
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
    write_label_file(Path("a.csv"), read_table("t.csv").cells.iloc[ROWS], "y", random=True)
    edit(lambda file: file.assign(y=TRUTH.values()))
    return frame


def edit(change, path="a.csv", out=None):
    change(pd.read_csv(path, dtype=str, keep_default_na=False)).to_csv(out or path, index=False)


def merged(*paths, identifier=None, unlabeled=None, **options):
    table = read_table("t.csv", ReadOptions(**options))
    return add_labels(table, list(map(Path, paths or ["a.csv"])), "y", identifier, unlabeled)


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
def test_a_spreadsheet_moves_no_label(table, saver, identifier):
    SAVERS[saver](as_a_spreadsheet_holds_it())
    assert labels(*Path().glob("b.*"), identifier=identifier) == TRUTH


@pytest.mark.parametrize("identifier", [None, "code", "card"])
@pytest.mark.parametrize("change", ["insert", "delete", "sort"])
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


def test_renumbered_identifiers_are_refused(table):
    table.assign(code=np.roll(table["code"], 1)).to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match="seem to name other rows"):
        labels(identifier="code")


def test_twins_are_told_apart_by_line_only_while_no_row_has_moved(table):
    twins = pd.DataFrame({"code": list("aaaabcd"), "y": ""})
    twins.to_csv("t.csv", index=False)
    write_label_file(Path("a.csv"), read_table("t.csv").cells.iloc[[2, 5]], "y", random=False)
    edit(lambda file: file.assign(y=[1, ""]))
    assert merged().table.cells["y"].tolist() == ["", "", "1", "", "", "", ""]
    pd.concat([twins[-1:], twins]).to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match="with line 4"):
        merged()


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
    assert labels(unlabeled="-1") == TRUTH


def test_which_labels_count_as_random(table):
    table.assign(y=np.where(table.index.isin([0, 1, 9]), "7", "")).to_csv("t.csv", index=False)
    edit(lambda file: file.assign(y=["1", "2", "", "", "", ""]))
    write_label_file(Path("b.csv"), read_table("t.csv").cells.iloc[[1, 2, 4, 17]], "y", False)
    edit(lambda file: file.assign(y=["", "3", "2", "4"]), "b.csv")
    Path("own.csv").write_text("code,y\n5,1\n")
    found = merged("a.csv", "b.csv", "own.csv", identifier="code")
    assert (found.suggested - 2).tolist() == [1, 2, 5, 17]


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

import pytest

from jaxpretrain.cli.common import print_table
from jaxpretrain.storage.outputs import check_writable

LONG = "word " * 60 + "end"


def test_a_piped_table_keeps_each_row_whole_and_as_typed(capsys):
    print_table(
        ["[bold]a", "b"], [["[/x] :smile:", LONG], ["two\nlines\x1b[2J", 1.5], ["漢字", ""]]
    )
    assert capsys.readouterr().out.splitlines() == [
        "[bold]a        b",
        f"[/x] :smile:   {LONG}",
        "two lines [2J  1.5",
        "漢字",
    ]


@pytest.mark.parametrize("cell", [LONG, "w" * 200])
def test_a_narrow_terminal_folds_and_drops_nothing(capsys, monkeypatch, cell):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "40"}.items():
        monkeypatch.setenv(name, value)
    print_table(["a", "b"], [["[red]x", cell]])
    output = capsys.readouterr().out
    assert output.count("w") == cell.count("w")
    assert "[red]x" in output
    assert max(map(len, output.splitlines()[1:])) <= 40


def test_checking_a_folder_makes_nothing(tmp_path):
    check_writable(tmp_path / "new/deeper")
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    for name in ("file", "file/below"):
        with pytest.raises(ValueError, match=f"Cannot write in .*{name}: Not a directory"):
            check_writable(tmp_path / name)

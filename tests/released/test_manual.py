"""A program that follows the manual of ee918eb keeps working."""

import json
import pkgutil
from pathlib import Path

import pytest
import typer.main

from jaxpretrain.cli import app
from tests.released import record_manual

HERE = Path(__file__).parent
MANUAL = json.loads((HERE / "ee918eb" / "manual.json").read_text())
# A page whose examples are still the same runs in tests/test_docs.py or tests/test_notebooks.py.
TODAY = record_manual.examples(HERE.parents[1])
CHANGED = [page for page, blocks in MANUAL["examples"].items() if blocks != TODAY.get(page)]


def test_every_name_resolves():
    assert len(MANUAL["names"]) > 150
    for name in MANUAL["names"]:
        pkgutil.resolve_name(name)


def test_every_command_keeps_its_flags():
    today = dict(record_manual.flags(typer.main.get_command(app)))
    for command, flags in MANUAL["flags"].items():
        assert set(flags) <= set(today[command]), command


@pytest.mark.slow
@pytest.mark.parametrize("page", CHANGED)
def test_the_examples_run_unchanged(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = "\n".join(MANUAL["examples"][page]).replace("%matplotlib inline", "")
    exec(compile(program, page, "exec"), {"__name__": "__main__"})

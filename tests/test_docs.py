import re
import shlex
from pathlib import Path

import pytest
import typer.main

from jaxpretrain.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


EXAMPLES = [
    pytest.param(page, id=page.name, marks=[pytest.mark.as_users] if page == PAGES[0] else [])
    for page in PAGES
    if blocks(page, "python")
]


@pytest.mark.slow
@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(blocks(page, "python")), page, "exec"), {"__name__": "__main__"})


def test_the_commands_parse():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [
        w[1:]
        for line in lines
        if (w := shlex.split(line, comments=True))[:1] in (["jaxpretrain"], ["scripts/run"])
    ]
    assert len(commands) > 5
    for words in commands:
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("jaxpretrain", words)


def test_the_links_lead_somewhere():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    ]
    assert links
    assert not [link for page, link in links if not (page.parent / link).exists()]

"""Record what a release's manual shows: its Python examples, its names and its flags.

Run in a checkout of that release, with it first on the path: python record_manual.py FILE.json
"""

import importlib
import json
import re
import sys
from pathlib import Path

import typer.main

from jaxpretrain.cli import app


def pages(root):
    return [root / "README.md", *sorted(root.glob("docs/*.md"))]


def examples(root):
    found = {}
    for page in pages(root):
        found[page.name] = re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text())
    for notebook in sorted(root.glob("notebooks/*.ipynb")):
        cells = json.loads(notebook.read_text())["cells"]
        found[notebook.name] = ["".join(c["source"]) for c in cells if c["cell_type"] == "code"]
    return {name: blocks for name, blocks in found.items() if blocks}


def names(text):
    """Dotted names in the prose and the examples, and all that the API reference lists."""
    for path in re.findall(r"\b(?:jp|jaxpretrain)((?:\.[A-Za-z]\w*)+)", text):
        yield f"jaxpretrain{path}"
    for module, listed in re.findall(r"from (jaxpretrain[\w.]*) import ([\w, ]+)", text):
        yield from (f"{module}.{name.strip()}" for name in listed.split(","))
    for module in re.findall(r"<!-- exports of ([\w.]+) -->", text):
        yield from (f"{module}.{name}" for name in importlib.import_module(module).__all__)


def flags(command, path=""):
    for name, child in getattr(command, "commands", {}).items():
        yield from flags(child, f"{path} {name}".strip())
    if not hasattr(command, "commands"):
        spellings = [flag for p in command.params for flag in p.opts + p.secondary_opts]
        yield path, [flag for flag in spellings if flag.startswith("--")]


if __name__ == "__main__":
    shown = examples(Path())
    text = "\n".join([*map(Path.read_text, pages(Path())), *map("\n".join, shown.values())])
    commands = flags(typer.main.get_command(app))
    manual = {
        "names": sorted(set(names(text))),
        "flags": {name: [flag for flag in own if flag in text] for name, own in commands},
        "examples": shown,
    }
    Path(sys.argv[1]).write_text(json.dumps(manual, indent=1) + "\n")

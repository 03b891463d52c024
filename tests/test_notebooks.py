from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))

# Runs before a notebook's own cells, which stay as they are.
SMALLER = """
import gc

import jaxpretrain as jp

gc.set_threshold(100_000)

def with_few_seeds(*arguments, seeds, sweep=jp.sweep, **settings):
    if isinstance(arguments[0], jp.problems.Dataset):
        seeds, settings["n"] = 2, [100, 200]
        settings["vary"] = {name: own[:1] for name, own in settings["vary"].items()}
        settings["vary"]["solver__steps"] = [20]
    return sweep(*arguments, seeds=min(seeds, 4), **settings)

jp.sweep = with_few_seeds
"""


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebook_runs_and_draws(path, monkeypatch):
    monkeypatch.delenv("DATA", raising=False)
    notebook = nbformat.read(path, 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(SMALLER))
    NotebookClient(notebook, timeout=900).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)

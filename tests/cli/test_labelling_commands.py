import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from jaxpretrain.cli import app


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False).output


def test_from_no_labels_to_an_estimate(run, rng):
    kind = rng.integers(2, size=200)
    table = pd.DataFrame(8 * kind[:, None] + rng.normal(size=(200, 2)), columns=["a", "b"])
    table = table.assign(note=[f"row {place}" for place in range(200)], kind="")
    table.to_csv("t.csv", index=False, sep=";")
    line = "suggest t.csv --target kind --count 2 --drop note --out next.csv"
    assert "no random sample" in run(line)
    batch = pd.read_csv("next.csv")
    assert batch["kind"].isna().all()
    assert batch["note"].tolist() == table["note"][batch["line"] - 2].tolist()
    assert set(kind[batch["line"] - 2]) == {0, 1}
    batch.assign(kind="low").to_csv("next.csv", index=False)
    with pytest.raises(ValueError, match="labels that you typed"):
        run(line)

    table.loc[:49, "kind"] = np.array(["low", "high"])[kind[:50]]
    table.to_csv("t.csv", index=False)
    assert "drawn at random" in run("estimate t.csv --target kind --drop note --out e.json")
    found = json.loads(Path("e.json").read_text())
    assert found["estimate"][found["classes"].index("high")] == pytest.approx(kind.mean(), abs=0.03)

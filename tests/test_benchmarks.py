import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_speed_benchmarks_run_and_their_answers_agree(tmp_path):
    command = [sys.executable, "-m", "benchmarks", "w1", "w2", "w3", "--quick", "--out", tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
    w1, w2, w3 = (json.loads((tmp_path / f"w{index}.json").read_text()) for index in (1, 2, 3))
    assert {"processor", "cores", "jax"} <= set(w1)
    # The formula of FactorRisk gives 0.05167, and one trial's risk has a deviation of 0.036.
    for row in w1["rows"]:
        assert abs(row["excess risk"] - 0.05167) < 3 * 0.036 / row["trials"] ** 0.5, row
    assert w1["rows"][-1]["trials"] >= 1000
    theirs, ours = (float(row["log-likelihood at step 2"]) for row in w2["rows"])
    assert abs(ours - theirs) < 1e-3
    assert all(abs(row["log-likelihood, ours less theirs"]) < 1e-3 for row in w3["rows"])
    assert "Factor analysis" in (tmp_path / "summary.md").read_text()

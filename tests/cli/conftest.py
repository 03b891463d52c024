import jax
import pytest
from typer.testing import CliRunner

from jaxpretrain.cli import app


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False).output

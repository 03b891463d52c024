"""A program written against a release keeps working: its names, arguments and flags all remain."""

import importlib
import json
import pkgutil
import runpy
from pathlib import Path

import pytest
import typer.main

import jaxpretrain as jp
from jaxpretrain.cli import app

HERE = Path(__file__).parent
record = runpy.run_path(HERE / "record.py")


@pytest.fixture(params=["ae31a8a", "ec9b39e"])
def released(request):
    return json.loads((HERE / request.param / "surface.json").read_text())


def broken(old, new):
    """Whether some call that fitted the old parameters fails to fit the new ones."""
    if old is None:
        return False
    now = {name: (place, kind, optional) for place, (name, kind, optional) in enumerate(new or ())}
    for place, (name, kind, optional) in enumerate(old):
        if name not in now or (optional and not now[name][2]):
            return True
        if kind != "KEYWORD_ONLY" and now[name][:2] != (place, kind):
            return True
    known = {name for name, *_ in old}
    added = [now[name] for name in now.keys() - known]
    return any(not optional and not kind.startswith("VAR") for _, kind, optional in added)


def test_the_check_itself_sees_each_kind_of_break():
    def parameters(text):
        return record["parameters"](eval(f"lambda {text}: 0"))

    old = parameters("a, b=1, *, c=2")
    assert not broken(old, parameters("a, b=1, d=3, *, e=4, c=2"))
    for new in ("a, b=1", "b, a=1, *, c=2", "a, b, *, c=2", "a, *, b=1, c=2", "a, b=1, *, c=2, d"):
        assert broken(old, parameters(new)), new


def test_every_name_keeps_its_arguments_and_members(released):
    faults = []
    for name, old in released["names"].items():
        value = pkgutil.resolve_name(name)
        if broken(old["parameters"], record["parameters"](value)):
            faults.append(name)
        for member, parameters in old.get("members", {}).items():
            if not hasattr(value, member) or broken(
                parameters, record["parameters"](getattr(value, member))
            ):
                faults.append(f"{name}.{member}")
    assert len(released["names"]) > 150
    assert not faults


def test_every_command_keeps_its_flags(released):
    now = dict(record["flags"](typer.main.get_command(app)))
    for command, old in released["commands"].items():
        assert old.keys() <= now[command].keys(), command
        assert not [flag for flag, needed in now[command].items() if needed > old.get(flag, False)]


def test_an_old_path_names_the_same_module_as_the_new_one():
    from jaxpretrain.pipeline import TwoPhase
    from jaxpretrain.sweeps.trials import Trial

    from jaxpretrain import streams, sweeps

    assert sweeps is importlib.import_module("jaxpretrain.experiments.sweeps")
    assert (TwoPhase, Trial, streams.solve_stream) == (jp.TwoPhase, sweeps.Trial, jp.solve_stream)

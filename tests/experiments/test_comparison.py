import json
import os
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import datasets

import jaxpretrain as jp
from jaxpretrain.experiments.comparison.splits import choose_budgets, stratified_order
from jaxpretrain.experiments.comparison.statistics import bootstrap, interval, labels_to_match
from jaxpretrain.learners import padding as inputs

NAMES = ["<script>document.title='ran'</script>", "$x^$"]
QUICK = {"budgets": [10, 30], "draws": 30, "progress": False}


def moons():
    x, y = datasets.make_moons(240, noise=0.07, random_state=0)
    return x, np.where(np.arange(240) < 180, np.array(NAMES, object)[y], None)


@pytest.fixture(scope="module")
def result():
    return jp.compare(*moons(), **QUICK)


def test_pretraining_helps_on_two_moons(result):
    assert (result.task, result.verdict, result.design["test_rows"]) == (
        "classification",
        "helps",
        180,
    )
    assert result.curves["linear"]["score"][1] == pytest.approx(0.85, abs=0.04)
    assert result.labels_saved[0]["low"] > 10


def test_shuffled_labels_are_not_helped(rng):
    x, y = moons()
    verdicts = [jp.compare(x, rng.permutation(y), seed=seed, **QUICK).verdict for seed in range(20)]
    assert verdicts.count("helps") <= 1


def test_regression_on_a_plane_reaches_the_noise_ceiling_and_gains_nothing(rng):
    x = rng.normal(size=(240, 2))
    result = jp.compare(x, 1e6 + x[:, 0] + 0.5 * rng.normal(size=240), **QUICK)
    assert (result.task, result.verdict) == ("regression", "no clear difference")
    assert result.curves["linear"]["score"][1] == pytest.approx(0.78, abs=0.05)


def test_test_rows_are_kept_out_of_pretraining(monkeypatch):
    x, y = moons()
    seen = []

    def spy(key, model, rows, solver, weight):
        seen.append(rows[weight > 0])
        return jp.solve(key, model, rows, solver, weight=weight)

    monkeypatch.setattr(inputs, "solve", spy)
    x[0] = 1e3
    jp.compare(x, y, **QUICK)
    # Rows are scaled by their range, which the far row stretches wherever it takes part.
    assert sorted(np.median(rows) > 0.1 for rows in seen) == [False, False, True]
    assert [len(np.unique(rows, axis=0)) for rows in seen] == [180] * 3


@given(st.integers(0, 2**31))
def test_hard_input_17_every_class_is_in_every_subset(seed):
    y = np.repeat([0, 1, 2], [40, 15, 5])
    drawn = y[stratified_order(np.random.default_rng(seed), y)]
    assert all(set(drawn[:budget]) == {0, 1, 2} for budget in (3, 6, 12))
    np.testing.assert_allclose(np.bincount(drawn[:24]), [16, 6, 2], atol=1)


def test_budgets_follow_the_labels():
    assert choose_budgets(None, 12, 140) == [20, 50, 100, 140]
    with pytest.raises(ValueError, match="from 12 to 140"):
        choose_budgets([10], 12, 140)


def test_labels_saved_interpolates_and_never_extrapolates():
    needs = labels_to_match(
        np.array([10, 40, 160]), np.array([0.5, 0.7, 0.8]), np.array([0.4, 0.5, 0.6, 0.8, 0.9])
    )
    np.testing.assert_allclose(needs, [0, 10, 20, 160, np.inf])


def test_intervals_reflect_the_finite_test_set(rng):
    # Every draw makes the same errors, so all the uncertainty is the test rows': a binomial's.
    losses = np.broadcast_to(np.arange(400) < 80, (1, 50, 1, 400)).astype(np.float32)
    score, low, high = interval(bootstrap(rng, [losses], [np.arange(400) % 2], True)[0][:, 0, 0])
    assert (score, high - low) == pytest.approx((0.8, 2 * 1.96 * 0.02), abs=0.01)


def test_a_worse_learner_is_said_to_hurt(result):
    swapped = jp.Comparison(**vars(result) | {"replicates": result.replicates[..., ::-1]})
    assert swapped.verdict == "hurts"
    assert swapped.labels_saved[0]["fewer_than"] == 10


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text


def test_the_report_opens_in_a_browser_and_users_text_stays_text(result, tmp_path):
    jp.io.save_comparison(result, tmp_path, title=NAMES[0], notes=[*NAMES, "=1+1"], command="a <b>")
    assert json.loads((tmp_path / "summary.json").read_text())["curves"] == result.curves
    browser = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    if not browser:
        assert not os.environ.get("CI"), "CI must install a browser"
        pytest.skip("needs Chromium or Chrome on PATH")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [
        browser,
        *flags.split(),
        *as_root,
        f"--user-data-dir={tmp_path / 'profile'}",
        (tmp_path / "report.html").as_uri(),
    ]
    page = Page(
        subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    )
    for text in (
        result.sentence,
        *NAMES,
        "=1+1",
        "a <b>",
        result.format(result.curves["pretrained"]["score"][0]),
    ):
        assert text in page.text
    assert not {"script", "b", "link"} & {tag for tag, _ in page.tags}
    assert [attributes["src"][:22] for tag, attributes in page.tags if tag == "img"] == [
        "data:image/png;base64,"
    ] * 2

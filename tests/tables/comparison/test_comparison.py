import json
import os
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.dummy import DummyClassifier
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

import jaxpretrain as jp
from jaxpretrain.sklearn import PretrainedClassifier
from jaxpretrain.tables.comparison import run
from jaxpretrain.tables.comparison.candidates import Candidate
from jaxpretrain.tables.comparison.measuring import FoldTrials
from jaxpretrain.tables.comparison.ridges import Blends

NAMES = ["<script>document.title='ran'</script>", "$x^$ 合格"]
QUICK = {"budgets": [10, 30], "draws": 6, "progress": False}
LIGHT = QUICK | {"baselines": ["linear"]}


def moons():
    x, y = datasets.make_moons(240, noise=0.07, random_state=0)
    labels = np.where(np.arange(240) < 180, np.array(NAMES, object)[y], None)
    return pd.DataFrame(x, columns=["幅", "<b>"]), labels


@pytest.fixture(scope="module")
def result():
    return jp.compare(*moons(), **QUICK)


@pytest.mark.slow
def test_the_unlabeled_rows_help_on_two_moons_and_label_spreading_knows_it_too(result):
    assert (result.task, result.design["test_rows"]) == ("classification", 180)
    assert result.curves["linear"]["score"][1] == pytest.approx(0.85, abs=0.04)
    assert result.from_pretraining["low"] > 0
    assert result.curves["best baseline"]["score"] == result.curves["LabelSpreading"]["score"]
    supervised = [result.curves[name]["score"] for name in result.baselines[1:]]
    supervised.remove(result.curves["LabelSpreading"]["score"])
    head = np.mean(result.curves["labels only"]["score"] - np.max(supervised, axis=0))
    assert result.from_head["mean"] == pytest.approx(head)
    assert result.over_semi_supervised == result.lead("pretrained", "LabelSpreading")
    assert "Against LabelSpreading, which also uses unlabeled rows" in result.parts
    assert "covers 10 to 30 labels only" in result.recommendation
    assert "raise --budgets (budgets= in Python), up to 120" in result.recommendation
    assert result.class_counts.keys() == set(NAMES)
    assert sum(result.leading_columns.values()) == pytest.approx(1, abs=0.01)
    assert not result.warnings


def test_every_released_key_of_the_summary_stays(result):
    def paths(value, path=""):
        value = value[0] if isinstance(value, list) and value else value
        if not isinstance(value, dict):
            return {path}
        return {found for key, item in value.items() for found in paths(item, f"{path}/{key}")}

    stored = Path(__file__).parents[2] / "released/ae31a8a/comparison/summary.json"
    released = json.loads(stored.read_text())
    for key in ("format_version", "title", "notes", "command", "environment"):
        released.pop(key)
    assert paths(released) <= paths(result.summary())


@pytest.mark.slow
@pytest.mark.parametrize("given", [False, True])
def test_one_draw_gives_the_estimators_own_predictions(given, rng, monkeypatch):
    y, words = np.arange(150) % 2, np.array(["red wine", "white rice", "dry land", "wet sand"])
    table = pd.DataFrame(
        {
            "size": np.where(rng.random(150) < 0.1, np.nan, y + rng.normal(size=150)),
            "mass": rng.normal(size=150),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(700, size=150), "D"),
            "note": [" ".join(rng.choice(words[label:], 4)) for label in y],
        }
    )
    twice = np.r_[:150, :60]
    table, y = table.iloc[twice].reset_index(drop=True), y[twice]
    estimator = PretrainedClassifier(class_weight={0: 2} if given else None, random_state=3)
    draws, scored, fit, outputs = [], {}, Candidate.fit, FoldTrials._outputs

    def record_draw(self, rows, labels):
        fitted = fit(self, rows, labels)
        if not self.is_baseline:
            draws.append((self.pretrained.encoded.rows, rows, fitted))
        return fitted

    def record_outputs(self, pretrained, fitted, x):
        return scored.setdefault(
            (id(fitted.fit), x.tobytes()), outputs(self, pretrained, fitted, x)
        )

    def record_folds(*arguments):
        folds.extend(make_folds(*arguments)[:1])
        return folds

    folds, make_folds = [], run.make_folds
    monkeypatch.setattr(run, "make_folds", record_folds)
    monkeypatch.setattr(Candidate, "fit", record_draw)
    monkeypatch.setattr(FoldTrials, "_outputs", record_outputs)
    learners = {"pretrained": estimator} if given else None
    jp.compare(table, y, seed=3, learners=learners, **LIGHT | {"budgets": [80], "draws": 2})
    train, labeled, fitted = draws[0]
    assert len(fitted.labeled.y) < 80  # duplicates were merged
    assert fitted.encoding.encoder.kinds == ["number", "number", "date", "text"]
    test = table.iloc[folds[0].test]
    in_compare = scored[id(fitted.fit), fitted.encoding(test).tobytes()]
    estimator.fit(table.iloc[train], np.where(np.isin(train, labeled), y[train], np.nan))
    np.testing.assert_allclose(estimator.predict_proba(test), in_compare, atol=1e-6)


def test_suggested_rows_are_trained_on_and_never_tested_on(rng):
    x, learner = rng.normal(size=(100, 2)), Nearest()
    y = np.where(np.arange(100) < 70, np.arange(100) % 2, np.nan)
    settings = LIGHT | {"learners": {"pretrained": learner}}
    result = jp.compare(x, y, suggested=np.arange(40), **settings)
    trained, tested = (np.concatenate([seen[at][:, 0] for seen in learner.seen]) for at in (1, 2))
    assert set(tested) == set(x[40:70, 0])
    assert set(trained) == set(x[:70, 0])
    assert (result.design["test_rows"], result.design["suggested_rows"]) == (30, 40)
    with pytest.raises(ValueError, match="Label at least 7 more, picked at random"):
        jp.compare(x, y, suggested=np.arange(65), **settings)


class Nearest:
    """A plain learner that keeps what it was shown."""

    def __init__(self):
        self.seen = []

    def fit(self, key, x_unlabeled, x, y):
        def predict(rows):
            self.seen.append((x_unlabeled, x, rows))
            return KNeighborsClassifier(1).fit(x, y).predict(rows)

        return SimpleNamespace(predict=predict, status=0)


def subjects(rng):
    """60 subjects of 10 rows. Each has a random class, which nothing of a new subject tells."""
    subject = np.repeat(np.arange(60), 10)
    x = rng.normal(size=(60, 8))[subject] + 0.2 * rng.normal(size=(600, 8))
    return x, rng.integers(2, size=60)[subject], subject


def test_a_subject_stays_on_one_side_and_without_groups_there_is_a_warning(rng):
    (x, y, subject), learner = subjects(rng), Nearest()
    settings = LIGHT | {"budgets": [50], "learners": {"pretrained": learner}}
    fooled = jp.compare(x, y, **settings)
    assert fooled.curves["pretrained"]["score"][0] > 0.7
    assert ["--group" in warning for warning in fooled.warnings] == [True]

    learner.seen.clear()
    y = np.where(np.arange(600) % 10 < 8, y, np.nan)
    honest = jp.compare(x, y, groups=subject, **settings)
    curve = honest.curves["pretrained"]
    assert curve["low"][0] < 0.5 < curve["high"][0]
    assert (honest.verdict, honest.warnings) == ("no clear difference", [])
    assert honest.recommendation.startswith("Use none of these yet")
    owner = dict(zip(x[:, 0], subject, strict=True))
    assert len(learner.seen) == 12
    for unlabeled, labeled, test in learner.seen:
        trained = {owner[value] for value in np.r_[unlabeled[:, 0], labeled[:, 0]]}
        assert not trained & {owner[value] for value in test[:, 0]}


def test_test_rows_touch_no_training_and_by_time_come_after_it(rng):
    table, learner = pd.DataFrame({"clock": rng.permutation(120) // 2 + 0.5}), Nearest()
    table["noise"], y = (
        rng.normal(size=120),
        np.where(np.arange(120) < 100, np.arange(120) % 2, np.nan),
    )
    settings = LIGHT | {"learners": {"pretrained": learner}}
    jp.compare(table, y, **settings)
    assert all(not np.isin(test[:, 1], rows[:, 1]).any() for rows, _, test in learner.seen)
    learner.seen.clear()
    assert jp.compare(table, y, time="clock", **settings).design["by_time"]
    assert all(rows[:, 0].max() < test[:, 0].min() for rows, _, test in learner.seen)


def test_a_rare_class_is_seen_by_the_auc_and_accuracy_is_warned_of(rng):
    y = (np.arange(1200) % 12 == 0).astype(int)
    x = rng.normal(size=(1200, 2)) + 0.8 * y[:, None]
    learners = {"pretrained": jp.TwoPhase(jp.Raw(), jp.Logistic(ridge=0.1))}
    learners["dummy"] = DummyClassifier()
    result = jp.compare(x, y, learners=learners, **LIGHT | {"budgets": [60]})
    assert "accuracy is a poor guide" in result.warnings[0]
    best = roc_auc_score(y, x.sum(axis=1))
    assert best - 0.05 < result.by("auc").curves["pretrained"]["score"][0] < best + 0.01
    assert result.by("auc").curves["dummy"]["score"] == [pytest.approx(0.5)]
    assert list(result.summary()["metrics"]) == ["accuracy", "balanced-accuracy", "auc", "log-loss"]
    assert "dummy" in result.baselines


@pytest.mark.slow
def test_with_no_structure_in_the_unlabeled_rows_the_gain_is_the_heads(rng):
    x = rng.normal(size=(240, 14))
    y = 1e6 + np.sin(1.5 * x[:, 0]) + x[:, 1] ** 2 / 2 + 0.1 * rng.normal(size=240)
    quick = QUICK | {"budgets": [60], "baselines": ["linear", "extratrees"]}
    result = jp.compare(x, y, **quick)
    assert result.from_head["low"] > 0.05 > result.from_pretraining["low"]
    assert result.verdict != "helps"
    assert "Its lead comes from its head" in result.recommendation
    assert set(list(result.leading_columns)[:2]) == {"0", "1"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metric": "f1"}, "metric must be one of accuracy"),
        ({"groups": "who"}, "no column of X"),
        ({"groups": np.arange(240) % 3}, "fall in 3 group"),
        ({"groups": [1, 2]}, "each of the 240 rows"),
        ({"time": np.zeros(240)}, "several distinct values"),
        ({"time": [None, *range(239)]}, "no value for time"),
        ({"baselines": ["forest"]}, "must be one of linear, ExtraTrees"),
        ({"learners": {"mine": jp.TwoPhase(jp.Raw(), jp.Linear())}}, "y holds classes"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        jp.compare(*moons(), **QUICK | settings)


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
        "幅",
        "a constant guess",
        "=1+1",
        "a <b>",
        result.format(result.curves["pretrained"]["score"][0]),
    ):
        assert text in page.text
    assert not {"script", "b", "link"} & {tag for tag, _ in page.tags}
    assert [tag for tag, _ in page.tags].count("svg") == 2
    # The class is named in its table and in the picture's legend, both as text.
    assert page.text.count("$x^$ 合格") == 3


def test_heads_share_a_representation_only_if_they_share_its_model(rng):
    class Rescaled(jp.TwoPhase):
        """Phase 2 changes the model, as fine-tuning does."""

        def fit_head(self, key, pretraining, x, y, *, weight=None):
            own = pretraining.replace(params=np.asarray(1 + np.abs(y).sum()))
            return super().fit_head(key, own, x, y, weight=weight)

    class Scale(jp.Featurizer):
        def exact(self, key, data):
            return jp.Solution.judge(data.count)

        def encode(self, scale, x):
            return scale * x

    x = rng.normal(size=(60, 2))
    learners = {"pretrained": Rescaled(Scale(), jp.Linear())}
    result = jp.compare(x, x[:, 0], learners=learners, baselines=[], budgets=[10], progress=False)
    assert result.curves["pretrained"]["score"][0] > 0.999


@pytest.mark.parametrize("classes", [None, 3])
def test_several_blends_give_what_each_gives_alone(rng, key, classes):
    z, blocks = rng.normal(size=(30, 4)), (("raw", 2), ("kernel", 2))
    y, parts = np.arange(30) % 3 if classes else z[:, 0], [("kernel",), ("linear", "kernel")]
    together = jp.solve(key, Blends.of(classes, parts).with_blocks(blocks), (z, y)).params
    alone = jp.solve(key, jp.Blend(classes, parts[0], blocks), (z, y)).params
    np.testing.assert_allclose(np.hsplit(together(z), 2)[0].ravel(), alone(z).ravel(), atol=1e-4)

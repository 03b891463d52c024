"""The default learner on ordinary tables."""

import itertools
import math
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets, ensemble, linear_model, metrics, svm
from sklearn.preprocessing import StandardScaler

import jaxpretrain as jp
from benchmarks.tools import Row
from jaxpretrain.runtime.threads import in_threads, one_blas_thread
from jaxpretrain.tables.fit import TableFit
from jaxpretrain.tables.pipeline import Pipeline, Pretrained, phase_keys

BUDGETS, DRAWS = (20, 50, 100), 4
OURS, LABELED_ONLY = "default", "no unlabeled rows"
# Every third table of each task, in the order of their names, chose no setting.
HELD_BACK_EVERY = 3


class Dataset(NamedTuple):
    """The first 70% of the rows are for training, and the rest for testing."""

    name: str
    x: pd.DataFrame
    y: np.ndarray
    classes: int | None
    held_back: bool = False

    @property
    def split(self) -> int:
        return int(0.7 * len(self.y))

    def draw(self, budget: int, draw: int) -> np.ndarray:
        order = np.random.default_rng([budget, draw]).permutation(self.split)
        if self.classes:
            first = np.sort(np.unique(self.y[order], return_index=True)[1])
            order = np.concatenate([order[first], np.delete(order, first)])
        return order[:budget]


def as_dataset(name: str, x: Any, y: Any, classify: bool, held_back: bool = False) -> Dataset:
    codes = np.unique(y, return_inverse=True)[1]
    labels = (codes, int(codes.max()) + 1) if classify else (np.asarray(y, float), None)
    return Dataset(name, pd.DataFrame(x), *labels, held_back)


def read_tables(folder: Path | None) -> Iterator[Dataset]:
    """Parquet files with a column `target`, in the folders classification and regression."""
    if folder is None:
        print("No --data: using two of scikit-learn's tables.")
        yield as_dataset("cancer", *datasets.load_breast_cancer(return_X_y=True), True)
        yield as_dataset("diabetes", *datasets.load_diabetes(return_X_y=True), False)
        return
    for task in ("regression", "classification"):
        for place, path in enumerate(sorted((folder / task).glob("*.parquet")), 1):
            x = pd.read_parquet(path)
            y = x.pop("target").to_numpy()
            yield as_dataset(path.stem, x, y, task != "regression", place % HELD_BACK_EVERY == 0)


def scores(
    table: Dataset, guess: np.ndarray, probabilities: Any = None, interval: Any = None
) -> Row:
    y = table.y[table.split :]
    found = {"score": 100 * (np.mean(guess == y) if table.classes else metrics.r2_score(y, guess))}
    found["score"] = max(found["score"], -100)
    if probabilities is not None:
        # A forest's probability can be zero. The floor keeps its loss finite, and helps it most.
        found["log loss"] = -np.mean(np.log(probabilities[np.arange(len(y)), y].clip(1e-3)))
    if interval is not None:
        found["coverage"] = 100 * np.mean((interval[:, 0] <= y) & (y <= interval[:, 1]))
    return found


def pretrained_on(table: Dataset, seed: int = 0, **settings: Any) -> Pretrained:
    """The estimators' pipeline on the training rows. The test rows have weight zero."""
    pipeline, rows = Pipeline(classes=table.classes, **settings), np.arange(len(table.y))
    return pipeline.prepare(phase_keys(seed)[0], table.x, 1.0 * (rows < table.split))


def ours(
    table: Dataset,
    budgets: Sequence[int],
    draws: int,
    names: Sequence[str],
    pretrained: Pretrained | None = None,
) -> Iterator[Row]:
    """The estimators' own fits, with one pretraining for all draws."""
    pretrained = pretrained or pretrained_on(table)
    test = pretrained.encoded.features(np.arange(table.split, len(table.y)))

    def trial(job: tuple[int, int, str]) -> Row:
        budget, draw, name = job
        rows, own = np.sort(table.draw(budget, draw)), pretrained.replace(labeled_only=name != OURS)
        fit = own.fit_head(phase_keys(0)[1], rows, table.y[rows])
        return {"learner": name, "budget": budget, **scores_of(table, fit, test)}

    with one_blas_thread():
        yield from in_threads(trial, itertools.product(budgets, range(draws), names))


def scores_of(table: Dataset, fit: TableFit, test: np.ndarray) -> Row:
    outputs = fit.outputs(test)
    if table.classes:
        return scores(table, outputs.argmax(axis=1), outputs)
    return scores(table, outputs[:, 0], interval=fit.apply_encoded("predict_interval", test, 0.9))


def peers_for(classify: bool) -> dict[str, Any]:
    if classify:
        return {
            "ExtraTrees": ensemble.ExtraTreesClassifier(random_state=0),
            "forest": ensemble.RandomForestClassifier(random_state=0),
            "linear": linear_model.LogisticRegression(),
            "SVC": svm.SVC(C=3),
        }
    return {
        "ExtraTrees": ensemble.ExtraTreesRegressor(random_state=0),
        "forest": ensemble.RandomForestRegressor(random_state=0),
        "linear": linear_model.RidgeCV(np.geomspace(1e-3, 1e4, 30)),
    }


def peers(table: Dataset, budgets: Sequence[int], draws: int, named: dict[str, Any]) -> list[Row]:
    """On one-hot columns, filled with medians and standardised with all training rows."""
    x = pd.get_dummies(table.x).astype(float)
    x = x.fillna(x[: table.split].median()).fillna(0).to_numpy()
    x = StandardScaler().fit(x[: table.split]).transform(x)
    test, found = x[table.split :], []
    for budget, draw, name in ((b, d, n) for b in budgets for d in range(draws) for n in named):
        rows, probabilities = table.draw(budget, draw), None
        fit = named[name].fit(x[rows], table.y[rows])
        guess = fit.predict(test)
        if table.classes:
            # Platt's scaling, which an SVC needs for probabilities.
            fit = (
                fit
                if hasattr(fit, "predict_proba")
                else svm.SVC(C=3, probability=True, random_state=0).fit(x[rows], table.y[rows])
            )
            probabilities = np.zeros((len(test), table.classes))
            probabilities[:, fit.classes_] = fit.predict_proba(test)
        found.append({"learner": name, "budget": budget, **scores(table, guess, probabilities)})
    return found


def report(trials: pd.DataFrame) -> Iterator[Row]:
    """Means by task and budget, over all tables and over each part; then by table."""

    def line(title: str, rows: pd.DataFrame, measure: str = "score") -> Row:
        means = rows.groupby("learner", sort=False)[measure].mean().dropna()
        return {"": title, **means.round(3 if measure == "log loss" else 1)}

    for task, rows in trials.groupby("task", sort=False):
        yield line(f"**{task}**", rows)
        for budget, part in rows.groupby("budget"):
            yield line(f"{budget} labels", part)
        for held_back, part in rows.groupby("held_back"):
            yield line(
                f"{part['table'].nunique()} {'held-back' if held_back else 'tuning'} tables", part
            )
        measure = "coverage" if task == "regression" else "log loss"
        yield line(measure, rows, measure)
    for (name, held_back), rows in trials.groupby(["table", "held_back"], sort=False):
        means = rows.groupby("learner")["score"].mean()
        best = means.drop([OURS, LABELED_ONLY], errors="ignore").max()
        row = line(f"{name}{', held back' if held_back else ''}", rows) | {
            "lead": round(means[OURS] - best, 1)
        }
        coverage = rows[rows["learner"] == OURS]["coverage"].mean()
        yield row | {"coverage": None if np.isnan(coverage) else round(coverage, 1)}


def trials_of(table: Dataset, rows: list[Row]) -> pd.DataFrame:
    task = "classification" if table.classes else "regression"
    return pd.DataFrame(rows).assign(table=table.name, task=task, held_back=table.held_back)


def suite(options: Namespace) -> Iterator[Row]:
    """Ordinary tables at 20, 50 and 100 labels: accuracy or R^2, times 100."""
    budgets, draws = (BUDGETS[:1], 1) if options.quick else (BUDGETS, DRAWS)
    trials = []
    for table in read_tables(options.data):
        print(f"{table.name}...", flush=True)
        rows = list(ours(table, budgets, draws, (OURS, LABELED_ONLY)))
        rows += peers(table, budgets, draws, peers_for(bool(table.classes)))
        trials.append(trials_of(table, rows))
    yield from report(pd.concat(trials))


# The prior of a logarithm that is pinned far below zero. Priors are traced, so nothing recompiles.
OFF = -30.0, 0.0


def variants(head: jp.GaussianProcess) -> dict[str, jp.KernelPrior | jp.Langevin]:
    """The default prior with each part dropped in turn, and the sampler with more or less work."""
    whole, sampler = jp.KernelPrior.default(head.classes), head.default_solver()

    def without(linear: str = "", rbf: str = "") -> jp.KernelPrior:
        return whole.replace(
            linear={name: OFF if name == linear else pair for name, pair in whole.linear.items()},
            rbf={name: OFF if name == rbf else pair for name, pair in whole.rbf.items()},
        )

    changed = {f"linear kernel on {name}": without(linear=name) for name in whole.rbf}
    changed["linear kernel on clusters"] = without(linear="clusters")
    changed["linear kernel on factors"] = without(linear="other")
    changed |= {f"RBF kernel on {name}": without(rbf=name) for name in whole.rbf}
    changed |= {f"block {name}": without(name, name) for name in whole.rbf if name != "columns"}
    changed["ARD"] = whole.replace(ard_spread=OFF)
    if head.classes is None:
        changed["warping"] = whole.replace(warp=0.0)
        changed["outlier rule"] = whole.replace(outlier_threshold=math.inf)
    changed["60 steps, against 25"] = sampler.replace(steps=25)
    changed["60 steps, against two chains of 100"] = sampler.replace(chains=2, steps=100, draws=4)
    changed["8 draws, against 1"] = sampler.replace(draws=1)
    return {"": whole} | changed


def score_with(
    change: jp.KernelPrior | jp.Langevin,
    table: Dataset,
    pretrained: Pretrained,
    budgets: Sequence[int],
    draws: int,
) -> float:
    learner = pretrained.learner
    # A prior is traced, so it is always given, and one program serves them all.
    prior = change if isinstance(change, jp.KernelPrior) else None
    solver = None if prior else change
    learner = learner.replace(head=learner.head.replace(prior=prior), head_solver=solver)
    pretrained = pretrained.replace(learner=learner, least_labels=max(budgets))
    trials = ours(table, budgets, draws, [OURS], pretrained)
    return float(np.mean([trial["score"] for trial in trials]))


def factor_tables(quick: bool) -> Iterator[Dataset]:
    """104 noisy columns that measure 3 factors, whose sum is the target or gives the class."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=(1400, 3))
    x = 0.4 * z @ rng.normal(size=(3, 104)) + rng.normal(size=(1400, 104))
    y = z.sum(axis=1) + 0.3 * rng.normal(size=1400)
    if not quick:
        yield from (as_dataset("wide", x, y > 0, True), as_dataset("wide", x, y, False))


def ablation(options: Namespace) -> Iterator[Row]:
    """What each part of the default learner is worth: the score with it, less that without."""
    rows, sizes = [], (BUDGETS[:1], 1) if options.quick else (BUDGETS, DRAWS)
    tuning = (table for table in read_tables(options.data) if not table.held_back)
    for table in itertools.chain(tuning, factor_tables(options.quick)):
        print(f"{table.name}...", flush=True)
        pretrained, task = pretrained_on(table), "classification" if table.classes else "regression"
        group = "wide" if table.name == "wide" else task
        parts = list(variants(pretrained.learner.head).items())[: 2 if options.quick else None]
        for part, change in parts:
            score = score_with(change, table, pretrained, *sizes)
            rows.append((group, f"{table.name} {task}", part, score))
    scores = pd.DataFrame(rows).pivot_table(3, [0, 1], 2, sort=False)
    gains = scores.rsub(scores.pop(""), axis=0).groupby(level=0)
    worth = gains.mean().T.join(gains.sem().T, rsuffix=", error").round(2)
    yield from worth.rename_axis("part").reset_index().to_dict("records")

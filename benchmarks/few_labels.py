"""The default learner at 20, 50 and 100 labels: mean accuracy in %, or median R^2."""

import argparse
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import LabelSpreading

from benchmarks.tools import Row, load_table
from jaxpretrain.tables.comparison.splits import stratified_order
from jaxpretrain.tables.pipeline import Pipeline, phase_keys

BUDGETS = (20, 50, 100)
MOST_ROWS = 4000
CLASS_TABLES = ("pendigits", "mfeat pix", "pbmc", "mfeat kar", "mfeat zer")


def default(x: np.ndarray, test: np.ndarray, classes: int | None, seed: int) -> Callable:
    """Predictions for `test` from some rows' labels. All budgets share the pretraining."""
    first, second = phase_keys(seed)
    pretrained = Pipeline(classes=classes).pretrain(first, x)

    def predict(labeled: np.ndarray, y: np.ndarray) -> np.ndarray:
        return pretrained.fit_head(second, np.flatnonzero(labeled), y[labeled]).predict(test)

    return predict


def classifiers(x: np.ndarray, y: np.ndarray, test: np.ndarray) -> dict[str, np.ndarray]:
    """Predictions for `test`. Peers that share a name up to "/" are scored at their best."""
    labeled = y >= 0
    predictions = {}
    for standardise in (False, True):
        scaler = StandardScaler(with_std=standardise).fit(x)
        train, held = scaler.transform(x), scaler.transform(test)
        unit = train.std()
        for strength in (0.1, 1, 10):
            fit = LogisticRegression(C=strength, max_iter=500).fit(
                train[labeled] / unit, y[labeled]
            )
            predictions[f"logistic, best of 6/{standardise}{strength}"] = fit.predict(held / unit)
            if standardise and strength == 1:
                predictions["logistic"] = fit.predict(held / unit)
        pca = PCA(min(30, x.shape[1]), random_state=0).fit(train)
        spreading = LabelSpreading("knn", n_neighbors=10, alpha=0.9).fit(pca.transform(train), y)
        predictions[f"LabelSpreading, best of 2/{standardise}"] = spreading.predict(
            pca.transform(held)
        )
    return predictions


def regressors(x: np.ndarray, y: np.ndarray, test: np.ndarray) -> dict[str, np.ndarray]:
    labeled, scaler = ~np.isnan(y), StandardScaler().fit(x)
    ridge = RidgeCV(np.geomspace(1e-4, 1e4, 33)).fit(scaler.transform(x[labeled]), y[labeled])
    return {"ridge": ridge.predict(scaler.transform(test))}


def evaluate(name: str, x: np.ndarray, y: np.ndarray, classify: bool, splits: int) -> Iterator[Row]:
    kept = np.random.default_rng(0).permutation(len(x))[:MOST_ROWS]
    x, y = (
        x[kept],
        np.unique(y[kept], return_inverse=True)[1] if classify else y[kept].astype(float),
    )
    known, scores = np.flatnonzero(~np.isnan(y)), []
    for seed in range(splits):
        strata = y if classify else np.zeros(len(y))
        pool, test = train_test_split(
            known, test_size=0.3, random_state=seed, stratify=strata[known]
        )
        order = pool[stratified_order(np.random.default_rng(seed), strata[pool])]
        train = np.setdiff1d(np.arange(len(x)), test)
        ours = default(x[train], x[test], int(y.max()) + 1 if classify else None, seed)
        for n in BUDGETS:
            shown = np.where(np.isin(train, order[:n]), y[train], -1 if classify else np.nan)
            learners = (classifiers if classify else regressors)(x[train], shown, x[test])
            learners["jaxpretrain"] = ours(np.isin(train, order[:n]), shown)
            for learner, guess in learners.items():
                score = 100 * np.mean(guess == y[test]) if classify else r2_score(y[test], guess)
                scores.append((learner, n, score))
    table = pd.DataFrame(scores).groupby([0, 1])[2].agg("mean" if classify else "median").unstack()
    best = table.groupby(lambda learner: learner.split("/")[0]).max()
    for learner, row in best.iterrows():
        yield {"data": name, "learner": learner, **{f"n={n}": row[n] for n in BUDGETS}}


def simulated() -> Iterator[tuple[str, np.ndarray, np.ndarray, bool]]:
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(1400, 100)), rng.normal(size=(1400, 5))
    yield "no clusters", x[:, :20], x[:, :3].sum(axis=1) + 0.5 * z[:, 0] > 0, True
    loadings = 2 * np.linalg.qr(rng.normal(size=(100, 5)))[0]
    yield (
        "factor model",
        x + z @ loadings.T,
        z.sum(axis=1) / 5**0.5 + 0.5 * rng.normal(size=1400),
        False,
    )


def run(options: argparse.Namespace) -> Iterator[Row]:
    warnings.simplefilter("ignore")
    sets = [("breast cancer", *datasets.load_breast_cancer(return_X_y=True), True)]
    if not options.quick:
        sets.append(("digits", *datasets.load_digits(return_X_y=True), True))
        sets.append(("diabetes", *datasets.load_diabetes(return_X_y=True), False))
        sets.extend(simulated())
    for name in (*CLASS_TABLES, "crime", "nirsoil", "tecator", "gas"):
        if table := load_table(options.data, name):
            sets.append((name, *table, name in CLASS_TABLES))
    for name, x, y, classify in sorted(sets, key=lambda entry: not entry[3]):
        print(f"{name}...", flush=True)
        yield from evaluate(name, x, y, classify, 1 if options.quick else 5 if classify else 10)

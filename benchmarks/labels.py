"""What held-out predictions give: a score, labels to recheck; and what a proxy is worth."""

import itertools
from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import StandardScaler

from benchmarks.embedded import read_texts
from benchmarks.tables import (
    BUDGETS,
    DRAWS,
    OURS,
    Dataset,
    ours,
    pretrained_on,
    read_tables,
    scores_of,
)
from benchmarks.tools import Row, installed, published
from jaxpretrain.tables.columns.vectors import GOOD_MODEL
from jaxpretrain.tables.held_out import Refits
from jaxpretrain.tables.labelling.rechecking import doubts_of
from jaxpretrain.tables.labelling.score import score_of
from jaxpretrain.tables.partly_labeled import PartlyLabeled
from jaxpretrain.tables.pipeline import Pretrained, phase_keys

SCORED_LABELS, SCORED_DRAWS = 50, 16
CHECKED_LABELS, WRONG, LISTED, CHECKED_DRAWS = 100, 5, 10, 6
PROXY_ERRORS = 0.2


def refits_on(table: Dataset, pretrained: Pretrained, rows: np.ndarray, y: np.ndarray) -> Refits:
    names = np.arange(table.classes) if table.classes else None
    data = PartlyLabeled(table.x, y, np.isin(np.arange(len(y)), rows), names)
    return Refits(data, pretrained, phase_keys(0)[1])


def score(options: Namespace) -> Iterator[Row]:
    """The score that `fit` prints with 50 random labels, beside the saved model's on test rows."""
    found = []
    for table in read_tables(options.data):
        print(f"{table.name}...", flush=True)
        pretrained = pretrained_on(table)
        test = pretrained.features(np.arange(table.split, len(table.y)))
        for draw in range(1 if options.quick else SCORED_DRAWS):
            rng = np.random.default_rng([len(table.y), table.x.shape[1], draw])
            rows = np.sort(rng.permutation(table.split)[:SCORED_LABELS])
            cases = {"classification" if table.classes else "regression": table}
            if table.classes == 2:
                cases["coin flips"] = table._replace(y=rng.integers(2, size=len(table.y)))
            for task, case in cases.items():
                refits = refits_on(case, pretrained, rows, case.y)
                printed = score_of(refits, refits.data.labeled, None, draw)
                with refits.quickly_compiled():
                    true = scores_of(case, refits.fit(rows), test)["score"]
                ends = 100 * np.maximum([printed.score, printed.low, printed.high], -1)
                found.append((task, table.name, true, *ends))
    trials = pd.DataFrame(found, columns=["task", "table", "true", "printed", "low", "high"])
    trials["covered, %"] = 100 * trials["true"].between(trials["low"], trials["high"])
    trials["width"] = trials.pop("high") - trials.pop("low")
    trials["error"] = trials["printed"] - trials["true"]
    for task, own in trials.groupby("task", sort=False):
        means = own.mean(numeric_only=True).round(1)
        yield {"task": task, "fits": len(own), **means, "its error": round(own["error"].sem(), 1)}


def vectors_of(table: Dataset, pretrained: Pretrained) -> np.ndarray:
    (run,) = pretrained.encoded.encoding.encoder.vectors
    return pretrained.features(np.arange(len(table.y)))[:, slice(*run)]


def with_features(options: Namespace) -> Iterator[tuple[str, Dataset, Pretrained, np.ndarray]]:
    """The texts, and the tables of three or more classes, each with what a peer is given."""
    model = published(options.data, GOOD_MODEL)
    for table in read_texts(options.data):
        pretrained = pretrained_on(table, embed=model)
        yield "texts", table, pretrained, vectors_of(table, pretrained)
    for table in read_tables(options.data):
        if (table.classes or 0) > 2:
            x = pd.get_dummies(table.x).astype(float)
            x = StandardScaler().fit_transform(x.fillna(x.median()).fillna(0))
            yield "tables", table, pretrained_on(table), x


def cleanlab_rankings(x: np.ndarray, y: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    from cleanlab.rank import get_label_quality_scores

    for C in (0.1, 1, 10, 100):
        model, folds = LogisticRegression(C=C, max_iter=300), StratifiedKFold(5)
        chances = cross_val_predict(model, x, y, cv=folds, method="predict_proba")
        for method in ("self_confidence", "normalized_margin"):
            quality = get_label_quality_scores(y, chances, method=method)
            yield f"cleanlab, C={C}, {method}", np.argsort(quality)


def recheck(options: Namespace) -> Iterator[Row]:
    """Of 5 wrong labels among 100, how many the first 10 rows of `--recheck` hold."""
    found, has_peer = [], installed("cleanlab")
    for kind, table, pretrained, x in with_features(options):
        print(f"{table.name}...", flush=True)
        for draw in range(1 if options.quick else CHECKED_DRAWS):
            rng, y = np.random.default_rng(draw), table.y.copy()
            rows = np.sort(table.draw(CHECKED_LABELS // (1 + 4 * options.quick), draw))
            wrong = rng.choice(rows, WRONG, replace=False)
            y[wrong] = (y[wrong] + rng.integers(1, table.classes, WRONG)) % table.classes
            listed = {OURS: doubts_of(refits_on(table, pretrained, rows, y), rows, LISTED, 0).rows}
            if has_peer:
                codes = np.unique(y[rows], return_inverse=True)[1]
                listed |= {name: rows[order] for name, order in cleanlab_rankings(x[rows], codes)}
            found += [
                (kind, name, np.isin(own[:LISTED], wrong).sum()) for name, own in listed.items()
            ]
    if found:
        trials = pd.DataFrame(found, columns=["kind", "method", "found"])
        for (kind, method), own in trials.groupby(["kind", "method"], sort=False)["found"]:
            gain = trials.query("kind == @kind and method == @OURS")["found"].to_numpy() - own
            figures = {"found": own.mean(), "our gain": gain.mean(), "its error": gain.sem()}
            yield {"kind": kind, "method": method, **pd.Series(figures).round(2)}


def proxies(table: Dataset, vectors: np.ndarray) -> dict[str, np.ndarray]:
    """Guesses for every row. All but the last are systematically wrong in a fifth of them."""
    rng, y, classes = np.random.default_rng(0), table.y, table.classes
    shifted, count = (y + 1) % classes, round(PROXY_ERRORS * len(y))
    # Whole topics get the next class, as from a rule that misreads them.
    topic = KMeans(min(30, len(y) // 4), random_state=0).fit_predict(vectors)
    in_topics = np.argsort(rng.permutation(topic.max() + 1)[topic], kind="stable")[:count]
    # The texts that a bag of words finds hardest get its best wrong guess.
    words = TfidfVectorizer(sublinear_tf=True).fit_transform(table.x["text"])
    chances = cross_val_predict(LogisticRegression(C=10), words, y, cv=3, method="predict_proba")
    own = y[:, None] == np.arange(classes)
    others = np.where(own, 0, chances)
    hardest = np.argsort(chances[own] - others.max(axis=1))[:count]
    rows = np.arange(len(y))
    return {
        "wrong on whole topics": np.where(np.isin(rows, in_topics), shifted, y),
        "wrong on hard texts": np.where(np.isin(rows, hardest), others.argmax(axis=1), y),
        "random": rng.integers(classes, size=len(y)),
    }


def proxy(options: Namespace) -> Iterator[Row]:
    """Texts at 20, 50 and 100 true labels and a proxy for every training row: accuracy in %."""
    found, sizes = [], (BUDGETS[:1], 1) if options.quick else (BUDGETS, DRAWS)
    model = published(options.data, GOOD_MODEL)
    for table in read_texts(options.data):
        print(f"{table.name}...", flush=True)
        pretrained, cut = pretrained_on(table, embed=model), table.split
        vectors = vectors_of(table, pretrained)
        alone = [
            row | {"learner": "true labels alone"}
            for row in ours(table, *sizes, [OURS], pretrained)
        ]
        for kind, guesses in proxies(table, vectors).items():
            helped = pretrained.with_proxy(pd.Series(guesses), np.arange(table.classes))
            rows = [*ours(table, *sizes, [OURS], helped), *alone]
            for C, budget in itertools.product((1, 10, 100), sizes[0]):
                fit = LogisticRegression(C=C, max_iter=300).fit(vectors[:cut], guesses[:cut])
                right = 100 * fit.score(vectors[cut:], table.y[cut:])
                rows.append({"learner": f"proxy alone, C={C}", "budget": budget, "score": right})
            found += [row | {"proxy": kind, "unseen": table.held_back} for row in rows]
    if found:
        trials = pd.DataFrame(found)
        parts = (
            trials,
            trials.assign(budget="mean"),
            trials[trials["unseen"]].assign(budget="unseen"),
        )
        means = pd.concat(parts).pivot_table("score", ["proxy", "budget"], "learner", sort=False)
        yield from means.round(1).reset_index().to_dict("records")

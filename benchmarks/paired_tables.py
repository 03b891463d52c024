"""Distillation between two tables about the same rows."""

from argparse import Namespace
from collections.abc import Iterator

import jax
import numpy as np
from sklearn.cross_decomposition import CCA
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

import jaxpretrain as jp
from benchmarks.tools import Row, load_table, mean_and_error
from jaxpretrain.sklearn import CrossModalDistiller

LABELS_A_CLASS, LABEL_DRAWS = 3, 5


def probe(features: np.ndarray, y: np.ndarray, paired: np.ndarray, seed: int) -> float:
    """Logistic regression on standardised features, over draws of labels among the pairs."""
    rng, test = np.random.default_rng(seed), np.delete(np.arange(len(y)), paired)
    x, scores = StandardScaler().fit(features[paired]).transform(features), []
    for _ in range(LABEL_DRAWS):
        draws = [rng.choice(paired[y[paired] == c], LABELS_A_CLASS, False) for c in np.unique(y)]
        labeled = np.concatenate(draws)
        head = LogisticRegression(max_iter=500).fit(x[labeled], y[labeled])
        scores.append(100 * head.score(x[test], y[test]))
    return float(np.mean(scores))


def candidates(
    x: np.ndarray, source: np.ndarray, paired: np.ndarray, seed: int, steps: int
) -> Iterator[tuple[str, np.ndarray]]:
    """Each method's features for every row. A baseline comes in several settings."""
    yield "raw", x
    reduced = make_pipeline(StandardScaler(), PCA(50)).fit_transform(source[paired])
    for width in {min(size, x.shape[1]) for size in (5, 10, 20)}:
        yield "CCA", CCA(width, max_iter=2000).fit(x[paired], reduced).transform(x)
    pairs = x[paired], source[paired]
    ours = {
        loss.upper(): CrossModalDistiller(loss, max_iter=steps, random_state=seed).fit(*pairs)
        for loss in ("cmd", "cmc")
    }
    # The same network and training as the student's.
    encoder, scaled = ours["CMD"].student_.encoder, ours["CMD"].scaler_.transform(x)
    for noise, temperature in ((0.3, 0.5), (0.6, 0.2), (0.6, 0.5), (1.0, 0.5)):
        model = jp.InfoNCE(encoder, views=jp.Jitter(noise), temperature=temperature)
        solver = jp.Training(steps, learning_rate=ours["CMD"].learning_rate)
        fit = jp.solve(jax.random.key(seed), model, scaled[paired], solver)
        yield "InfoNCE on the target", normalize(model.transform(fit.params, scaled))
    for name, distiller in ours.items():
        yield name, distiller.transform(x)


def run(options: Namespace) -> Iterator[Row]:
    """mfeat: source pix, half of the rows paired, 30 labels. Accuracy in % on the other half."""
    if not (table := load_table(options.data, "mfeat pix")):
        return
    source, y = table
    seeds, steps = (1, 10) if options.quick else (5, 1000)
    for view in ("fou", "zer", "kar", "mor")[: 1 if options.quick else None]:
        x, scores = load_table(options.data, f"mfeat {view}")[0], []
        for seed in range(seeds):
            paired = np.random.default_rng(seed).permutation(len(y))[: len(y) // 2]
            found = list(candidates(x, source, paired, seed, steps))
            scores.append([probe(features, y, paired, seed) for _, features in found])
        # A baseline stands at the setting that did best on the test rows.
        ranked = sorted(zip(found, np.transpose(scores), strict=True), key=lambda s: s[1].mean())
        best = {name: values for (name, _), values in ranked}
        yield {"target": view} | {name: mean_and_error(best[name]) for name, _ in found}

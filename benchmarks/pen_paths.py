"""Distillation from images to sequences."""

import functools
from argparse import Namespace
from collections.abc import Iterator

import jax
import numpy as np

import jaxpretrain as jp
from benchmarks.tools import Row, load_table, mean_and_error
from jaxpretrain.learners.finetuning import EndToEnd

LABELED_DRAWERS = 3
train = functools.partial(jp.train_stream, progress=False)


def pen_features(strokes: np.ndarray) -> np.ndarray:
    """Each point's place in its drawing, its step, and whether the pen lifts."""
    place = strokes[..., :2] - strokes[..., :2].mean(axis=1, keepdims=True)
    place /= place.std(axis=(1, 2), keepdims=True)
    step = np.diff(place, axis=1, prepend=place[:, :1])
    return np.dstack([place, np.tanh(4 * step), strokes[..., 2]]).astype(np.float32)


def one_seed(seed: int, arrays: dict[str, np.ndarray], steps: int) -> dict[str, float]:
    rng, keys = np.random.default_rng(seed), jax.random.split(jax.random.key(seed), 3)
    unseen = np.isin(arrays["alphabet"], rng.choice(np.unique(arrays["alphabet"]), 2, False))
    classes, y = np.unique(arrays["y"][unseen], return_inverse=True)
    labeled = np.isin(arrays["drawer"][unseen], rng.choice(20, LABELED_DRAWERS, False) + 1)
    bitmaps = (arrays["image"][~unseen, ..., None] / 255).astype(np.float32)
    paths = pen_features(arrays["strokes"])
    x = paths[unseen]

    teacher = jp.InfoNCE(jp.encoders.ConvNet((16, 48, 128)), 64, views=jp.Crop(0.25, 0.1, 0.0))
    params = train(keys[0], teacher, bitmaps, jp.Training(steps, 64, 5e-3)).check().params
    taught = np.asarray(teacher.embed(params, bitmaps)[0])
    pairs = jp.Paired(paths[~unseen], taught - taught.mean(axis=0))

    encoder, head = jp.encoders.ConvNet((32, 64, 128), layers=2), jp.Logistic(len(classes), 1e-4)

    def accuracy(pretrained: object, frozen: bool, rate: float, count: int) -> float:
        joint = EndToEnd(jp.Student(encoder), head, pretrained, frozen)
        solution = train(keys[2], joint, (x[labeled], y[labeled]), jp.Training(count, 64, rate))
        return 100 * float(np.mean(joint.as_fit(solution).predict(x[~labeled]) == y[~labeled]))

    settings = [(rate, count) for rate in (1e-3, 1e-2) for count in (steps // 10, steps // 3)]
    scores = {("from scratch", s): accuracy(None, False, *s) for s in settings}
    for loss in ("cmd", "cmc"):
        student = jp.Student(encoder, 64, objective=loss, views=jp.Jitter(0.1))
        params = train(keys[1], student, pairs, jp.Training(steps, 64, 5e-3)).check().params
        scores[f"{loss.upper()}, frozen", None] = accuracy(params, True, 1e-2, steps // 3)
        scores[f"{loss.upper()}, fine-tuned", None] = accuracy(params, False, 1e-3, steps // 3)
    return scores


def run(options: Namespace) -> Iterator[Row]:
    """Distillation on omniglot, bitmaps to pen paths. Accuracy in % on two alphabets left out."""
    if not load_table(options.data, "omniglot image"):
        return
    with np.load(options.data / "omniglot.npz") as file:
        arrays = dict(file)
    seeds, steps = (1, 10) if options.quick else (3, 1200)
    runs = [one_seed(seed, arrays, steps) for seed in range(seeds)]
    scores = {name: np.array([run[name] for run in runs]) for name in runs[0]}
    # Training from scratch stands at the setting that did best on the test rows.
    best = {name: values for (name, _), values in sorted(scores.items(), key=lambda s: s[1].mean())}
    for name, values in best.items():
        gain = mean_and_error(values - best["from scratch"])
        yield {"student": name, "accuracy": mean_and_error(values), "over scratch": gain}

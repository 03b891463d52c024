"""Latent classes beside StepMix, in float64: an EM iteration, and the bootstrap test."""

import argparse
import contextlib
import io
import time
import warnings
from collections.abc import Iterator

import jax
import joblib
import numpy as np

import jaxpretrain as jp
from benchmarks.tools import Row, Timing, at_best_threads, installed, on_every_core, timed
from jaxpretrain.sklearn import LatentClass

KINDS = ("gaussian", "binary", "categorical")
_LEVELS = 4


def draw_table(kinds: list[str], classes: int, rows: int, missing: float) -> np.ndarray:
    rng = np.random.default_rng(0)
    z = rng.integers(classes, size=rows)

    def column(kind: str) -> np.ndarray:
        if kind == "gaussian":
            return rng.normal(rng.normal(size=classes)[z])
        logits = rng.normal(size=(classes, 2 if kind == "binary" else _LEVELS))
        return np.argmax(logits[z] + rng.gumbel(size=(rows, logits.shape[1])), axis=1)

    x = np.column_stack([column(kind) for kind in kinds]).astype(float)
    return np.where(rng.random(x.shape) < missing, np.nan, x)


def stepmix(classes: int, kinds: list[str], x: np.ndarray, **settings):
    """Columns of one kind must lie side by side. Complete rows get its faster models."""
    from stepmix.stepmix import StepMix

    warnings.filterwarnings("ignore", module="stepmix|sklearn")
    suffix, names = "_nan" * bool(np.isnan(x).any()), {"gaussian": "gaussian_diag"}
    blocks = {k: {"model": names.get(k, k) + suffix, "n_columns": kinds.count(k)} for k in kinds}
    return StepMix(classes, measurement=blocks, progress_bar=0, **{"random_state": 0} | settings)


def spread(kinds: tuple[str, ...], width: int) -> list[str]:
    return [kind for kind in kinds for _ in range(width // len(kinds))]


def iteration(name: str, kinds: list[str], missing: float, rows: int) -> Row:
    """Each side's time for more steps, less its time for fewer."""
    x = draw_table(kinds, 8, rows, missing)

    def theirs() -> Timing:
        few, more = (
            timed(lambda n=n: stepmix(8, kinds, x, max_iter=n, abs_tol=0.0).fit(x), 1)
            for n in (1, 1 + extra)
        )
        return Timing((more.seconds - few.seconds) / extra, 0, None)

    extra = 20 if name == "binary" else 3
    columns = tuple(_LEVELS if kind == "categorical" else kind for kind in kinds)
    model, key = jp.MixedMixture(8, columns, bool(missing), tries=1), jax.random.key(0)
    with jax.enable_x64():
        stream = jp.Stream(x)  # as LatentClass reads its rows
        shares = np.random.default_rng(0).dirichlet(np.ones(8), 1000)
        start = jax.jit(model.from_memberships)(jp.Batch(x[:1000], np.ones(1000)), shares)
        few, more = (
            timed(
                lambda n=n: jp.solve(key, model, stream, jp.EM(0.0, n), start=start, progress=False)
            )
            for n in (1, 21)
        )
    ours = (more.seconds - few.seconds) / (more.result.steps - few.result.steps)
    peer = at_best_threads(theirs).seconds
    return {
        "work": f"EM iteration, {name}",
        "StepMix, s": peer,
        "ours, s": ours,
        "times": peer / ours,
    }


def bootstrap(name: str, kinds: list[str], rows: int, starts: int, draws: int, share: int) -> Row:
    """3 classes against 4, where 3 is true. StepMix's time is scaled up from `share` draws."""
    x = draw_table(kinds, 3, rows, 0)
    null = stepmix(3, kinds, x, n_init=2).fit(x)

    def refits(seeds: range) -> list[list[float]]:
        from stepmix.bootstrap import bootstrap as refit

        def run(classes: int, seed: int) -> float:
            # Its blrt makes these two calls. The fit that each begins from is not timed.
            model = stepmix(classes, kinds, x, max_iter=1).fit(x)
            model.set_params(max_iter=1000, n_init=starts)
            with contextlib.redirect_stdout(io.StringIO()):
                settings = {"sampler": null, "identify_classes": False, "progress_bar": False}
                found = refit(model, x, None, 1, parametric=True, random_state=seed, **settings)
            return found[1]["LL"][0]

        results = []
        for seed in seeds:
            stepmix(1, kinds, x, max_iter=1)  # imported before the clock starts
            start = time.perf_counter()
            results.append([2 * (run(4, seed) - run(3, seed)), time.perf_counter() - start])
        return results

    statistics, seconds = on_every_core(refits, share).T
    peer = seconds.mean() * (draws + 1) / joblib.cpu_count()
    fit = LatentClass(4, kinds=kinds, n_init=starts, max_iter=1000, random_state=0).fit(x)
    clock = [time.perf_counter()]
    for _ in range(2):
        test = fit.bootstrap_test(x, draws, progress=False)
        clock.append(time.perf_counter())
    first, again = np.diff(clock)
    return {
        "work": f"bootstrap test, {name}, {starts} starts",
        "StepMix, s": peer,
        "ours, s": again,
        "times": peer / again,
        "times, compiling": peer / first,
        "mean statistic: ours; theirs": f"{test.draws.mean():.1f}; {statistics.mean():.1f}",
    }


def run(options: argparse.Namespace) -> Iterator[Row]:
    if not installed("stepmix"):
        return
    many, few, draws = (2000, 200, 9) if options.quick else (100_000, 2000, 199)
    yield iteration("binary", spread(("binary",), 30), 0, many)
    yield iteration("categorical", spread(("categorical",), 30), 0, many)
    yield iteration("mixed", spread(KINDS, 30), 0, many)
    yield iteration("mixed, 5% missing", spread(KINDS, 30), 0.05, many)
    share = 2 * joblib.cpu_count()
    yield bootstrap("binary", spread(("binary",), 12), few, 10, draws, share)
    yield bootstrap("mixed", spread(KINDS, 12), few, 10, draws, share // 2)

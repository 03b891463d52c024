"""The three recipes on synthetic scenes, from files on disk: scores in %."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.tools import Row, mean_and_error
from jaxpretrain import recipes


def run(options: argparse.Namespace) -> Iterator[Row]:
    pairs, epochs = (12, 1) if options.quick else (192, 100)
    for task in ("sketch", "depth", "audio"):
        runs = []
        for seed in range(2 if options.quick else 3):
            with tempfile.TemporaryDirectory() as folder:
                data, out = Path(folder, "data"), Path(folder, "out")
                recipes.write_scenes(task, data, pairs=pairs, seed=seed, progress=False)
                recipe = recipes.Recipe(task, network="conv", size=32, epochs=epochs, seed=seed)
                runs.append(recipes.run_recipe(recipe, data, out, progress=False))
        yield {"task": task, "metric": runs[0]["metric"]} | {
            name: mean_and_error([100 * run[name] for run in runs])
            for name in ("distilled", "from scratch")
        }

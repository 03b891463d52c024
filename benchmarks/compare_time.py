"""Seconds for `jaxpretrain compare` on 10,000 rows by 100 columns, with an empty cache."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from sklearn.datasets import make_classification

from benchmarks.first_call import python
from benchmarks.tools import Row


def run(options: argparse.Namespace) -> Iterator[Row]:
    x, y = make_classification(
        300 if options.quick else 10_000, 100, n_informative=8, random_state=0
    )
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(x).add_prefix("x").assign(y=y).to_csv(
            table := Path(folder, "t.csv"), index=False
        )
        words = "-m", "jaxpretrain", "compare", str(table), "--target", "y", "--out", folder
        yield {"rows": len(x), "seconds": python(f"{folder}/cache", *words)[0]}

"""Factor analysis on real tables: mean log-likelihood, ours less scikit-learn's."""

import argparse
import warnings
from collections.abc import Iterator

from sklearn import datasets, decomposition

from benchmarks.tools import Row, load_table
from jaxpretrain.sklearn import FactorAnalysis

VIEWS = [f"mfeat {view}" for view in ("pix", "fou", "fac", "kar", "zer", "mor")]
TABLES = ["pendigits", *VIEWS, "pbmc", "nirsoil", "tecator", "crime", "gas"]


def run(options: argparse.Namespace) -> Iterator[Row]:
    warnings.simplefilter("ignore")
    tables = {"wine": datasets.load_wine(return_X_y=True)}
    tables |= {name: table for name in TABLES if (table := load_table(options.data, name))}
    for name, (x, _) in tables.items():
        row: Row = {"table": name}
        for rank in (rank for rank in ((2,) if options.quick else (2, 5, 10)) if rank < x.shape[1]):
            theirs = decomposition.FactorAnalysis(rank).fit(x)
            row[f"rank {rank}"] = FactorAnalysis(rank).fit(x).score(x) - float(theirs.score(x))
        yield row

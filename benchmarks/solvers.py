"""The paper's estimator by each solver, on the same seeds: d=50, r=3, m=2,000, n=50."""

import argparse
from collections.abc import Iterator

import jaxpretrain as jp
from benchmarks.tools import Row

PROBLEM = jp.problems.FactorProblem(dim=50, rank=3, head="truncated", bound=3.0)
# The paper's level is never reached. In the second case the truncation has work to do.
CASES = {
    "the paper's level": PROBLEM,
    "level 4, 10% outliers": PROBLEM.replace(level=4.0, outliers=0.1),
}


def run(options: argparse.Namespace) -> Iterator[Row]:
    steps, seeds = ["pretraining_steps", "head_steps"], 8 if options.quick else 1000
    for case, problem in CASES.items():
        vary = {"solver": ["default", "adam", "lbfgs"]}
        grid = {"m": 2000, "n": 50, "seeds": seeds, "vary": vary, "metrics": steps}
        result = jp.sweep(problem, learners=["pretrained"], **grid)
        summary, fewest = result.summary(), result.trials.groupby("solver")[steps].min()
        for row in summary.itertuples():
            yield {
                "case": case,
                "solver": row.solver,
                "excess risk": f"{row.mean:.5f} ± {row.standard_error:.5f}",
                "over the default's": f"{row.mean / summary['mean'][0] - 1:+.2%}",
                "not converged": f"{row.failures} of {row.trials}",
                "mean steps": f"{row.pretraining_steps:.0f} and {row.head_steps:.0f}",
                "fewest steps": "{:.0f} and {:.0f}".format(*fewest.loc[row.solver]),
            }

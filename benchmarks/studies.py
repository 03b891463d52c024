"""A sweep on a real data set."""

import json
from argparse import Namespace
from collections.abc import Iterator

from benchmarks import commands
from benchmarks.fashion import find_fashion
from benchmarks.tools import Row

STUDY = """
import json, resource, sys
from pathlib import Path
import numpy as np
import jaxpretrain as jp
from benchmarks.fashion import read_split

x, y = read_split(Path({folder!r}), "train")
problem = jp.problems.Dataset(x[:, 2:-2, 2:-2, None] / np.float32(255), y)
grid = dict(m=len(y) // 2, n=len(y) // 60 + 10, vary=dict(solver__steps=[{steps}]))
grid |= dict(seeds={seeds}, learners=["pretrained", "scratch"])
result = jp.sweep(problem, progress=False, **grid)
unit = 1 if sys.platform == "darwin" else 1024
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
print(json.dumps([peak, result.trials["risk"].mean()]))
"""


def memory(options: Namespace) -> Iterator[Row]:
    """The peak resident memory of a fresh process that studies Fashion-MNIST."""
    if not (folder := find_fashion(options.data)):
        return
    for seeds in (2, 16):
        script = STUDY.format(folder=str(folder), seeds=seeds, steps=2 if options.quick else 500)
        seconds, output = commands.fresh("-c", script)
        peak, risk = json.loads(output)
        yield {"seeds": seeds, "peak, GB": peak / 1e9, "seconds": seconds, "mean risk": risk}

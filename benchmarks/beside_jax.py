"""The library beside the JAX that a researcher would write in its place."""

import json
import statistics
from argparse import Namespace
from collections.abc import Iterator

from benchmarks import commands
from benchmarks.four_workloads import QUICK, SIZES
from benchmarks.plain_jax import Style
from benchmarks.tools import OURS, Row
from jaxpretrain.runtime.compiling import lane_options
from jaxpretrain.runtime.footprint import Footprint

PLAIN, TUNED = "plain JAX", "plain JAX, tuned"
_TOGETHER = (4, 16, 64)

# The clock starts before the imports, which a user waits for too.
_MEASURE = """
import time
began = time.perf_counter()
import json
import numpy as np
from benchmarks import {module} as side
run = side.{workload}({style}**{sizes})
answer, ends = float(np.mean(np.asarray(run()))), [time.perf_counter()]
for _ in range(3):
    np.asarray(run())
    ends.append(time.perf_counter())
print(json.dumps([answer, ends[0] - began, min(np.diff(ends))]))
"""


def measure(workload: str, sizes: dict, style: Style | None) -> list[float]:
    """The answer, the seconds to the first result, and those of a later run."""
    module, given = ("plain_jax", f"side.{style}, ") if style else ("with_library", "")
    code = _MEASURE.format(module=module, workload=workload, style=given, sizes=sizes)
    return json.loads(commands.fresh("-c", code)[1].splitlines()[-1])


def tuned(workload: str, sizes: dict, quick: bool) -> Style:
    """All that we do: our compiler options, the gradient by hand, and the best lanes together."""
    options = lane_options(Footprint(0, 0, iterates=True, lockstep=True))
    styles = [Style(together, options, by_hand=True) for together in _TOGETHER]
    return styles[0] if quick else min(styles, key=lambda own: measure(workload, sizes, own)[2])


def run(options: Namespace) -> Iterator[Row]:
    """Four workloads beside plain JAX, each in a fresh process: the median of three rounds."""
    for workload, sizes in SIZES.items():
        sizes = sizes | (QUICK[workload] if options.quick else {})
        styles = {OURS: None, PLAIN: Style()}
        if workload == "factor" or not options.quick:  # no other has code of its own for this
            styles[TUNED] = tuned(workload, sizes, options.quick)
        rounds = [
            [measure(workload, sizes, style) for style in styles.values()]
            for _ in range(1 if options.quick else 3)
        ]
        for place, name in enumerate(styles):
            pairs = [(found[0], found[place]) for found in rounds]
            yield {
                "workload": workload,
                "method": name,
                "rate": statistics.median(sizes["seeds"] / own[2] for _, own in pairs),
                "unit": "seeds/s",
                "ours over it": statistics.median(own[2] / ours[2] for ours, own in pairs),
                "answer": pairs[0][1][0],
                "first result, s": statistics.median(own[1] for _, own in pairs),
                "our wait over it": statistics.median(ours[1] / own[1] for ours, own in pairs),
            }

"""The library beside the JAX that a researcher would write in its place."""

import functools
import json
import statistics
from argparse import Namespace
from collections.abc import Iterator

import joblib

from benchmarks import commands
from benchmarks.four_workloads import QUICK, SIZES
from benchmarks.plain_jax import Style
from benchmarks.tools import OURS, Row
from jaxpretrain.runtime.compiling import lane_options
from jaxpretrain.runtime.footprint import Footprint

PLAIN, TUNED, ONE_DEVICE = "plain JAX", "plain JAX, tuned", f"{OURS}, one device"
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


def measure(workload: str, sizes: dict, style: Style | None, devices: int = 0) -> list[float]:
    """The answer, the seconds to the first result, and those of a later run.

    By default each core is a JAX device, without which plain JAX would leave cores idle.
    """
    module, given = ("plain_jax", f"side.{style}, ") if style else ("with_library", "")
    code = _MEASURE.format(module=module, workload=workload, style=given, sizes=sizes)
    _, printed = commands.fresh("-c", code, JAX_NUM_CPU_DEVICES=str(devices or joblib.cpu_count()))
    return json.loads(printed.splitlines()[-1])


def tuned(workload: str, sizes: dict, quick: bool) -> Style:
    """All that we do: our compiler options, the gradient by hand, and the best lanes together."""
    options = lane_options(Footprint(0, 0, iterates=True, lockstep=True))
    styles = [Style(together, options, by_hand=True) for together in _TOGETHER]
    return styles[0] if quick else min(styles, key=lambda own: measure(workload, sizes, own)[2])


def run(options: Namespace) -> Iterator[Row]:
    """Four workloads beside plain JAX, each in a fresh process: the median of three rounds."""
    for workload, sizes in SIZES.items():
        sizes = sizes | (QUICK[workload] if options.quick else {})
        ours = functools.partial(measure, workload, sizes, None)
        sides = {OURS: ours, PLAIN: functools.partial(measure, workload, sizes, Style())}
        if workload == "factor" or not options.quick:  # no other has code of its own for this
            best = tuned(workload, sizes, options.quick)
            sides[TUNED] = functools.partial(measure, workload, sizes, best)
            sides[ONE_DEVICE] = functools.partial(ours, devices=1)
        rounds = [[side() for side in sides.values()] for _ in range(1 if options.quick else 3)]
        for place, name in enumerate(sides):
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

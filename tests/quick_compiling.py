"""A pytest plugin: XLA compiles with little effort, unless `--optimised` is given."""

import gc
import os
from importlib.metadata import version


def pytest_addoption(parser):
    parser.addoption("--optimised", action="store_true", help="compile as users do, not quickly")


def pytest_configure(config):
    # Tracing makes many short-lived objects.
    gc.set_threshold(100_000)
    # XLA reads these when the first program runs. Subprocesses inherit them.
    flags = ["--xla_cpu_parallel_codegen_split_count=1"]
    if not config.getoption("--optimised"):
        # These cut the time of compiling to a quarter.
        flags.append("--xla_backend_optimization_level=0")
        if version("jaxlib").startswith("0.10."):
            flags.append("--xla_cpu_use_fusion_emitters=false")
    os.environ["XLA_FLAGS"] = " ".join([os.environ.get("XLA_FLAGS", ""), *flags])

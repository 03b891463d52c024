"""All that concerns a user's table. `pipeline.py` is the one way from a table to a fit.

The estimators, the commands and the benchmarks all take it, so what is scored is what is saved.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, (), {"pipeline": ["Pipeline"]})

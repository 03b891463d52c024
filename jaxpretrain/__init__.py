"""Two-phase estimation in JAX: pretrain on unlabeled rows, then fit a head on few labels.

Names load on first use, so that the command line can start without importing JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

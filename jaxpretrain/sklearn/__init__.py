"""Estimators in scikit-learn's style. They check and convert; the mathematics is in the core."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

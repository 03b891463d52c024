import sys

import pytest


@pytest.fixture
def without_media(monkeypatch):
    """As in an install without the extra `media`."""
    for name in ("av", "imagecodecs", "netpbmfile", "png", "tifffile"):
        monkeypatch.setitem(sys.modules, name, None)

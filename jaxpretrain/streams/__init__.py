"""Fits that pass over the data a batch at a time, driven from the host."""

from jaxpretrain.streams.fitting import StreamFit, solve_stream
from jaxpretrain.streams.source import Stream

__all__ = ["Stream", "StreamFit", "solve_stream"]

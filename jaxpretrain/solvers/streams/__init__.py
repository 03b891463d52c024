"""Fits that pass over the data a batch at a time, driven from the host."""

from jaxpretrain.solvers.streams.fitting import StreamFit, solve_online, solve_stream
from jaxpretrain.solvers.streams.training import train_stream
from jaxpretrain.sources.stream import Stream

__all__ = ["Stream", "StreamFit", "solve_online", "solve_stream", "train_stream"]

"""Fits that pass over the data a batch at a time, driven from the host."""

from jaxpretrain.streams.fitting import StreamFit, solve_stream
from jaxpretrain.streams.source import Stream
from jaxpretrain.streams.training import train_stream

__all__ = ["Stream", "StreamFit", "solve_stream", "train_stream"]

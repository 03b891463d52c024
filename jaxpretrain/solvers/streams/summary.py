"""What a fit learns of a source in one pass, before it begins."""

from typing import NamedTuple

import jax
import numpy as np

from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.protocols import StreamOptions
from jaxpretrain.core.target import Target
from jaxpretrain.core.types import RowSource, Weights
from jaxpretrain.solvers.streams.pieces import Piece, join
from jaxpretrain.solvers.streams.source import Source
from jaxpretrain.solvers.streams.statistics import column_statistics
from jaxpretrain.solvers.streams.stream import Stream

_SAMPLE_NUMBERS, _LEAST_SAMPLE = 2**22, 64


class Summary(NamedTuple):
    sample: Batch  # for a start
    spread: Data  # for floors and constraints
    weight: float  # of all the rows
    complete: bool  # whether the sample is every row


def open_source(target: Target, source: RowSource, weight: Weights | None) -> Source:
    """A `Stream` for a target that takes a table of floats, or else the rows in their own types."""
    options = StreamOptions(target)
    table = options.start_rows is not None or options.takes_moments
    if not isinstance(source, Source):
        return (Stream if table else Source)(source, weight)
    if weight is not None:
        raise ValueError("A Stream carries its own weights: leave weight out.")
    return source.or_parts() if isinstance(source, Stream) and not table else source


def has_statistics(target: Target, source: Source) -> bool:
    """Whether column statistics and a padded sample stand for the rows: see `start_rows`."""
    return StreamOptions(target).start_rows is not None and isinstance(source, Stream)


def summarise(target: Target, source: Source) -> Summary:
    """Raises if the target refuses these rows."""
    options = StreamOptions(target)
    if has_statistics(target, source):
        spread, sample, missing, rows = column_statistics(source, options.start_rows)  # type: ignore[arg-type]
        # Without its padding, which would hide too few rows from the target.
        shown = jax.tree.map(
            lambda a: jax.ShapeDtypeStruct((min(rows, len(a)), *a.shape[1:]), a.dtype), sample
        )
        jax.eval_shape(target.prepare, shown)
        result = Summary(sample, spread, float(spread.count), False)
    else:
        piece, count, rows, missing = _plain_sample(source, options.most_rows)
        sample = target.prepare(source.to_device(*piece, len(piece[1])))
        result = Summary(sample, sample, count, rows == len(piece[1]))
    if missing and not target.accepts_nan:
        raise ValueError("The data holds NaN. Fill it in, or use a model with missing=True.")
    return result


def _plain_sample(source: Source, size: int | None) -> tuple[Piece, float, int, bool]:
    """Rows drawn evenly and kept in order, the total weight, the row count, and whether any is NaN.

    Up to the sample's size that is all the rows, so a start is the same as it is in memory.
    """
    numbers = sum(part.size for part in jax.tree.leaves(source.first_row))
    size = size or max(_SAMPLE_NUMBERS // numbers, _LEAST_SAMPLE)
    rng, priority, count, rows, missing = np.random.default_rng(0), np.empty(0), 0.0, 0, False
    kept: list[Piece] = []
    for piece in source.pieces():
        for part in jax.tree.leaves(piece[0]):
            if np.isinf(part).any():
                raise ValueError("The data holds infinity. Drop those rows.")
            missing |= bool(np.isnan(part).any())
        count, rows = count + piece[1].sum(), rows + len(piece[1])
        # A row without weight is the first to give up its place.
        priority = np.append(priority, rng.random(len(piece[1])) + (piece[1] == 0))
        chosen = np.sort(np.argpartition(priority, min(size, len(priority)) - 1)[:size])
        kept = [jax.tree.map(lambda part, at=chosen: part[at], join([*kept, piece]))]
        priority = priority[chosen]
    if not count:
        raise ValueError("Every weight is zero. At least one must be positive.")
    return kept[0], count, rows, missing

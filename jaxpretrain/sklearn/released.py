"""How an estimator from a version 1 file, or a pickle of that time, reads its columns."""

from sklearn.base import BaseEstimator

from jaxpretrain.tables.columns.encoder import ColumnEncoder
from jaxpretrain.tables.columns.filling import Filler
from jaxpretrain.tables.columns.kinds import Number
from jaxpretrain.tables.encoding import Encoding


def version_1_encoding(estimator: BaseEstimator) -> Encoding:
    """An encoder of numbers alone, and the width that an `Ensemble`'s columns were padded to."""
    count, fit = estimator.n_features_in_, estimator.fit_
    params = fit.pretraining.params
    # The default learner took a column's mean for a cell that was missing only at prediction.
    by_means = estimator.model is None and not fit.model.accepts_nan
    encoder = ColumnEncoder(
        [Number(name) for name in getattr(estimator, "feature_names_in_", range(count))],
        Filler.of_means(params.mean[:count]) if by_means else None,
    )
    return Encoding(encoder, dict(fit.model.blocks(params) or ()).get("raw", count))

"""Feature engineering that needs no labels: what `ColumnViews` and the Gaussian process share."""

"""The default pretraining: what all rows, labeled or not, tell about a table's columns."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxpretrain.core.checks import as_matrix, as_row, check_count
from jaxpretrain.core.data import Batch, Data, rows_at_once
from jaxpretrain.core.floats import divide, precise
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import static
from jaxpretrain.core.types import Blocks, Features, Key, Row, Rows
from jaxpretrain.models.base import Featurizer
from jaxpretrain.models.dependence import Dependence
from jaxpretrain.models.eigenmap import Eigenmap, fit_eigenmap
from jaxpretrain.numerics.embeddings import VIEWS, VectorViews
from jaxpretrain.numerics.marginals import Margins, as_groups, group_scale, harmonics, shuffled
from jaxpretrain.numerics.principal import FACTORS, denoiser, principal_axes

_MIXTURE_DIMENSIONS = 64
_COMPONENT_WEIGHT = 3
CLUSTERS = 64


class ViewParams(NamedTuple):
    margins: Margins
    dependence: Dependence
    log_dependence: Float[Array, " _"]  # empty, but for stored models whose heads read it
    residual_scale: Row
    factors: Float[Array, "d factors"]
    to_mixtures: Float[Array, "d dimensions"]
    eigenmap: Eigenmap
    cluster_strength: Float[Array, " strengths"]
    vectors: tuple[VectorViews, ...] = ()

    @property
    def cluster_width(self) -> int:
        return max(CLUSTERS, self.eigenmap.projection.shape[-1])


class ColumnViews(Featurizer):
    """Views of a row side by side, in float32, for `GaussianProcess` to weigh.

    - columns (d): z-scores with logarithmic tails. Missing cells and outliers are imputed.
    - ranks (6 d; 2 d past 512 columns): cosines of each cell's rank in its column.
    - residuals (d): each score less what the other columns predict of it.
    - factors (30): the scores of probabilistic PCA.
    - clusters (64): a Laplacian eigenmap of the graph that an ensemble of mixtures draws.
    - excess (d): how far each cell lies outside its column's range.
    - strength (1): how much more the rows cluster than one normal law would; the same in every row.
    - vectors, principal and neighbours, for each embedding: see `numerics.embeddings`.

    It is a featuriser, with no likelihood or derivative. It needs no scaling, and takes NaN.

    Attributes:
        groups: (d,). Columns with one number, such as a category's indicators, count as one.
        members: how many mixtures draw the clusters.
        most_rows: pretraining looks at a sample of at most this many rows.
        vectors: the (start, stop) of each run of columns that holds an embedding. Those columns do
            not count among the d.

    >>> x = jax.random.normal(key, (60, 1)) + jnp.zeros(3)
    >>> params = jp.solve(key, jp.ColumnViews(), x).params
    >>> z = jp.ColumnViews().encode(params, jnp.array([1.0, 1.0, jnp.nan]))
    >>> bool(abs(z[2] - z[0]) < 0.1)
    True
    """

    groups: Int[Array, " d"] | None = None
    members: int = static(default=4)
    most_rows: int = static(default=16_384)
    vectors: tuple[tuple[int, int], ...] = static(default=())

    compiles_lightly = True

    def check_settings(self) -> None:
        check_count("members", self.members)
        check_count("most_rows", self.most_rows, least=16)

    @property
    def accepts_nan(self) -> bool:
        return True

    def prepare(self, data: Data) -> Batch:
        rows = as_matrix("The unlabeled data", data.rows)
        edges, columns = np.ravel(self.vectors), rows.shape[1]
        gaps = np.diff(edges, prepend=0, append=columns)
        if gaps.min() < 0 or not gaps[1::2].all() or not gaps[::2].any():
            raise ValueError(
                f"vectors={self.vectors} must be rising (start, stop) pairs within the {columns} "
                "columns, and leave at least one column, which may be constant."
            )
        return Batch(rows, data.weight.astype(rows.dtype))

    def blocks(self, params: ViewParams) -> Blocks:
        d = params.residual_scale.shape[-1]
        by_column = ("columns", d), ("ranks", harmonics(d) * d), ("residuals", d)
        whole = ("factors", FACTORS), ("clusters", params.cluster_width)
        embedded = (
            (f"{view} {number}", width)
            for number, views in enumerate(params.vectors)
            for view, width in zip(VIEWS, views.widths, strict=True)
        )
        constant = {"dependence": params.log_dependence, "strength": params.cluster_strength}
        sizes = ((name, own.shape[-1]) for name, own in constant.items() if own.shape[-1])
        return *by_column, *whole, *embedded, ("excess", d), *sizes

    def _split(self, x: Array) -> tuple[Array, list[Array]]:
        """The ordinary columns, and each embedding."""
        parts = jnp.split(x, np.ravel(self.vectors).astype(int), axis=-1)
        return jnp.concatenate(parts[::2], axis=-1), parts[1::2]

    @precise
    def encode(self, params: ViewParams, x: Row) -> Float[Array, " k"]:
        """The blocks of one row."""
        width = len(params.residual_scale) + sum(stop - start for start, stop in self.vectors)
        x, vectors = self._split(as_row(x, width))
        scores = params.dependence.fill(params.margins.scores(x))
        factors, clusters = scores @ params.factors, params.eigenmap(scores @ params.to_mixtures)
        return jnp.concatenate(
            [
                *params.margins.views(scores),
                params.dependence.residuals(scores) * params.residual_scale,
                jnp.pad(factors, (0, FACTORS - len(factors))),
                jnp.pad(clusters, (0, params.cluster_width - len(clusters))),
                *(view for own, v in zip(params.vectors, vectors, strict=True) for view in own(v)),
                params.margins.excess(x),
                params.log_dependence,
                params.cluster_strength,
            ]
        )

    def transform(self, params: ViewParams, x: Rows) -> Features:
        x = as_matrix("x", x)
        # In equal chunks: each row meets thousands of centres, and a remainder would compile apart.
        size = min(len(x), rows_at_once(4096 + 10 * x.shape[1]))
        chunks = jnp.pad(x, ((0, -len(x) % size), (0, 0)), "edge").reshape(-1, size, x.shape[1])
        return jnp.concatenate(lax.map(jax.vmap(lambda row: self.encode(params, row)), chunks))[
            : len(x)
        ]

    def exact(self, key: Key, data: Batch) -> Solution:
        order_key, axes_key, mixture_key = jax.random.split(key, 3)
        data = data.take(shuffled(order_key, data.weight)[: self.most_rows])
        columns, vectors = self._split(data.rows)
        embedded = tuple(VectorViews.of(axes_key, Batch(own, data.weight)) for own in vectors)
        data = Batch(columns, data.weight)
        groups, used = as_groups(self.groups, data.rows.shape[1]), data.weight[:, None] > 0
        margins = Margins.of(data, groups, jnp.float32)
        share = (data.weight / data.count).astype(jnp.float32)
        rows = jnp.sum(used, dtype=jnp.float32)
        scores = jnp.where(used, jax.vmap(margins.scores)(data.rows), 0)
        dependence, scores = Dependence.of(axes_key, Batch(scores, share))
        variance = share @ scores**2
        varies = variance > 0

        # Each residual gets its column's variance, so that small ones count too.
        residual_variance = share @ jax.vmap(dependence.residuals)(scores) ** 2
        residual_scale = jnp.sqrt(divide(variance, residual_variance))
        residual_scale *= group_scale(variance, varies, groups)
        factors = denoiser(
            dependence.variances, dependence.axes, jnp.sum(variance), jnp.sum(varies), rows
        ).astype(jnp.float32)
        factors = divide(factors, jnp.sqrt(share @ jnp.sum((scores @ factors) ** 2, axis=1)))

        # Standardising blows up columns that are nearly always the same, such as corner pixels,
        # and dividing by the range squashes those with outliers. Take the geometric mean.
        damping = jnp.sqrt(divide(varies * 1.0, jnp.ptp(margins.seen, axis=0))).astype(jnp.float32)
        to_mixtures = jnp.diag(damping)
        if len(damping) > _MIXTURE_DIMENSIONS:
            root = jnp.sqrt(share)[:, None] * scores * damping
            axes = principal_axes(root, dependence.axes)[1]
            to_mixtures = damping[:, None] * axes[:, :_MIXTURE_DIMENSIONS]
        points = Batch(scores @ to_mixtures, share)
        eigenmap, strength = fit_eigenmap(
            mixture_key,
            points,
            self.members,
            CLUSTERS,
            padding_invariant=True,
            component_weight=_COMPONENT_WEIGHT,
        )
        by_column = margins, dependence, jnp.zeros(0, jnp.float32), residual_scale, factors
        return Solution.judge(
            ViewParams(*by_column, to_mixtures, eigenmap, strength[None], embedded)
        )

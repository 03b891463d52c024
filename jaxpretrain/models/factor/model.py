"""The factor model."""

from collections.abc import Callable

import jax.numpy as jnp
from jax.scipy.stats import norm
from jaxtyping import Array, Bool, Float

from jaxpretrain.core.checks import as_matrix, as_row, check_choice, check_count, check_positive
from jaxpretrain.core.data import Batch, Data, Moments
from jaxpretrain.core.floats import by_precision, precise
from jaxpretrain.core.protocols import Floors
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Scalar, static
from jaxpretrain.core.target import Solver
from jaxpretrain.core.types import Key, Row, Rows, Value
from jaxpretrain.models.base import Model, as_float_rows, chunked_loss
from jaxpretrain.models.factor import incomplete, scoring
from jaxpretrain.models.factor.density import FactorParams, infer
from jaxpretrain.models.factor.discrepancy import moment_loss, repeated_loss
from jaxpretrain.models.floors import column_scales, no_floors, on_floor, variance_floors
from jaxpretrain.native.normals import normal
from jaxpretrain.numerics.linalg import fix_signs, procrustes, project_spectral, top_singular
from jaxpretrain.solvers import EM, Exact
from jaxpretrain.solvers.exact import DirectSolver

NOISES = ("unit", "isotropic", "diagonal")
_NEGLIGIBLE_NOISE = 1e-4
# The rows' moments cost about as much as d / 6 r steps on the rows.
_MOST_COLUMNS_A_FACTOR = 256


class Factor(Model):
    """x = mean + B z + noise with z ~ N(0, I_r), represented by E[z | x].

    The defaults are the paper's model: zero mean and unit noise. For real data use
    `Factor(rank, noise="diagonal", mean=True)`.

    Attributes:
        rank: r. At 0 the columns are independent.
        noise: "unit", "isotropic" (probabilistic PCA) or "diagonal" (factor analysis).
        mean: whether to fit a mean.
        missing: whether NaN marks a missing cell, which is then integrated out.
        bound: D, to hold the spectral norm of B at most D. For unit noise and complete rows.
        floor: the least noise variance, as a share of each column's variance. By default 1e-6 in
            float32 and 1e-16 in float64.

    >>> rows = jnp.array([[3.0, 0.0], [-3.0, 0.0]])
    >>> round(float(jp.solve(key, jp.Factor(1), rows).params.covariance()[0, 0]), 3)
    9.0
    """

    rank: int = static()
    noise: str = static(default="unit")
    mean: bool = static(default=False)
    missing: bool = static(default=False)
    bound: Scalar | None = None
    floor: Scalar | None = None

    affine = True
    ignores_padding = True
    start_rows = 4096

    def check_settings(self) -> None:
        check_count("rank", self.rank, least=0)
        check_choice("noise", self.noise, NOISES)
        check_positive("bound", self.bound)
        check_positive("floor", self.floor)
        if self.bound is not None and (self.noise != "unit" or self.missing):
            raise ValueError("bound applies to noise='unit' with missing=False only.")

    @property
    def accepts_nan(self) -> bool:
        return self.missing

    @property
    def takes_moments(self) -> bool:
        """Whether the rows' mean and covariance are all that `exact` needs."""
        return not self.missing

    def default_solver(self) -> Solver:
        return EM() if self.missing else Exact()

    def prepare(self, data: Data) -> Data:
        if isinstance(data, Batch) or self.missing:
            data = as_float_rows(data)
        if self.rank > data.row_shape[0]:
            raise ValueError(f"rank={self.rank} is more than the {data.row_shape[0]} columns.")
        return data

    def parameter_count(self, params: FactorParams) -> int:
        return super().parameter_count(params) - self.rank * (self.rank - 1) // 2

    def log_prob(self, params: FactorParams, row: Row) -> Value:
        """Return log N(row; mean, B B' + Psi), in O(d r)."""
        posterior = infer(params, as_row(row, len(params.loadings)) - params.centre, self.missing)
        return -posterior.normaliser - posterior.distance

    def encode(self, params: FactorParams, x: Row) -> Float[Array, " r"]:
        """Return E[z | x] = (I + B' Psi^-1 B)^-1 B' Psi^-1 (x - mean)."""
        return infer(params, as_row(x, len(params.loadings)) - params.centre, self.missing).mean

    def loss(self, params: FactorParams, data: Data) -> Value:
        if isinstance(data, Batch):
            cost = len(params.loadings) * (max(self.rank, 1) if self.missing else 1)
            return chunked_loss(self, params, data, cost)
        return moment_loss(params, data)

    def loss_on(self, data: Data) -> Callable[[FactorParams], Value]:
        """Return `loss` for one set of data. Its moments are taken once, if they suffice."""
        names, width = ("loss", "log_prob", "log_probs"), data.row_shape[0]
        usual = all(getattr(type(self), name) is getattr(Factor, name) for name in names)
        pays = isinstance(data, Moments) or width < min(
            data.size, _MOST_COLUMNS_A_FACTOR * self.rank
        )
        if usual and pays and self.takes_moments:
            return repeated_loss(data.moments())
        return lambda params: self.loss(params, data)

    @precise
    def impute(self, params: FactorParams, x: Rows) -> Float[Array, "n d"]:
        """Return the rows with each NaN replaced by its mean given the row's other cells."""
        x = as_matrix("x", x)
        z = self.replace(missing=True, bound=None).transform(params, x)
        return jnp.where(jnp.isnan(x), params.centre + z @ params.loadings.T, x)

    @precise
    def sample(
        self, key: Key, params: FactorParams, count: int
    ) -> tuple[Float[Array, "n d"], Float[Array, "n r"]]:
        """Return rows and their factors."""
        width, dtype = len(params.loadings), params.loadings.dtype
        draws = normal(key, (count, width + self.rank), dtype)
        noise, z = draws[:, :width] * jnp.sqrt(params.noise_variance), draws[:, width:]
        return params.centre + z @ params.loadings.T + noise, z

    @precise
    def align(self, params: FactorParams, reference: FactorParams) -> FactorParams:
        """Return `params` with the loadings rotated to the least distance from `reference`'s."""
        return params.replace(
            loadings=params.loadings @ procrustes(params.loadings, reference.loadings)
        )

    @precise
    def log_joint(self, params: FactorParams, row: Row, z: Float[Array, " r"]) -> Value:
        mean, deviation = params.centre + params.loadings @ z, jnp.sqrt(params.noise_variance)
        return jnp.sum(norm.logpdf(row, mean, deviation)) + jnp.sum(norm.logpdf(z))

    def gaussian(self, params: FactorParams) -> tuple[Row, Float[Array, "d d"]]:
        return params.centre, params.covariance()

    def floors(self, data: Data) -> Float[Array, " #d"]:
        """Return the least noise variance."""
        default = by_precision(data.variance().dtype, single=1e-6, double=1e-16)
        floors = variance_floors(data, default if self.floor is None else self.floor)
        return floors if self.noise == "diagonal" else jnp.min(floors, keepdims=True)

    def projection(self, data: Data) -> Callable[[FactorParams], FactorParams]:
        log_floors = jnp.log(self.floors(data))

        def project(params: FactorParams) -> FactorParams:
            if self.bound is not None:
                return params.replace(loadings=project_spectral(params.loadings, self.bound))
            if params.log_noise is None:
                return params
            return params.replace(log_noise=jnp.maximum(params.log_noise, log_floors))

        return project

    def boundary(self, params: FactorParams, data: Data) -> Bool[Array, " #d"] | None:
        """Return which noise variances vanished (Heywood cases)."""
        if params.log_noise is None:
            return None
        vanished = on_floor(params.log_noise, self.floors(data))
        if self.noise == "isotropic":
            return vanished
        # The likelihood flattens on the way down, so a fit may stop short of a low floor. What
        # marks the case is noise that is nothing beside what the other columns leave unexplained.
        root = infer(params, params.centre).root
        leverage = jnp.sum((params.loadings @ root) ** 2, axis=1) / params.noise_variance
        return vanished | (1 - leverage < _NEGLIGIBLE_NOISE)

    def init(self, key: Key, data: Data) -> FactorParams:
        if self.missing:
            return self._imputed_start(key, Batch(data.rows, data.weight))
        # B = 0 is a saddle at which every solver would stop.
        variance = column_scales(data.variance())
        draws = normal(key, (len(variance), self.rank), variance.dtype)
        noise = variance if self.noise == "diagonal" else jnp.mean(variance, keepdims=True)
        return FactorParams(
            draws * jnp.sqrt(variance / (4 * self.rank))[:, None],
            (data.mean if isinstance(data, Moments) else data.mean()) if self.mean else None,
            None if self.noise == "unit" else jnp.log(noise / 2),
        )

    def _imputed_start(self, key: Key, data: Batch) -> FactorParams:
        filled = Batch(jnp.where(jnp.isnan(data.rows), data.mean(), data.rows), data.weight)
        params = self.replace(missing=False, floor=1e-2).exact(key, filled).params
        # Filling shrinks the data, and EM can never revive a factor that starts at zero.
        unit = jnp.sqrt(params.noise_variance)[:, None]
        nudge = 0.01 * unit * normal(key, params.loadings.shape, unit.dtype)
        return params.replace(loadings=params.loadings + nudge)

    @precise
    def exact(
        self,
        key: Key,
        data: Data,
        noise_start: Row | None = None,
        tol: Scalar | None = None,
        max_steps: Scalar = 1000,
    ) -> Solution:
        """Return the MLE from moments: in closed form, or for diagonal noise by Fisher scoring."""
        if self.missing:
            raise ValueError("With missing=True there is no exact solver. Use EM or Optax.")
        moments = data.moments()
        root = moments.root if self.mean else jnp.vstack([moments.root, moments.mean])
        mean, floors = moments.mean if self.mean else None, self.floors(moments)
        if not self.rank:
            variance = jnp.sum(root**2, axis=0)
            noise = variance if self.noise == "diagonal" else jnp.mean(variance, keepdims=True)
            log_noise = None if self.noise == "unit" else jnp.log(jnp.maximum(noise, floors))
            params = FactorParams(root.T[:, :0], mean, log_noise)
            return Solution.judge(params, self.loss(params, moments))
        if self.noise == "diagonal":
            tol = by_precision(root.dtype, single=2e-3, double=1e-7) if tol is None else tol
            search = scoring.best_of_starts(root, noise_start, floors, self.rank, tol, max_steps)
            params = FactorParams(search.best.loadings(), mean, search.best.log_noise)
            loss = self.loss(params, moments)
            return Solution.judge(params, loss, search.remaining, tol, search.evaluations)

        values, vectors = top_singular(root, self.rank)
        noise, log_noise = jnp.ones(1, root.dtype), None
        if self.noise == "isotropic":
            leftover = jnp.sum((root - (root @ vectors) @ vectors.T) ** 2)
            noise = jnp.maximum(leftover / max(len(vectors) - self.rank, 1), floors)
            log_noise = jnp.log(noise)
        ceiling = None if self.bound is None else self.bound**2
        strength = jnp.sqrt(jnp.clip(values**2 - noise, 0, ceiling))
        params = FactorParams(fix_signs(vectors) * strength, mean, log_noise)
        return Solution.judge(params, self.loss(params, moments))

    @precise
    def expect(self, params: FactorParams, data: Batch) -> incomplete.Statistics:
        """The E-step: statistics that add over batches of rows."""
        return incomplete.expect(params, data, self.missing)

    @precise
    def update(
        self, params: FactorParams, statistics: incomplete.Statistics, floors: Floors = None
    ) -> FactorParams:
        """The M-step."""
        if self.bound is not None:
            raise ValueError("EM cannot hold bound. Use Exact or Optax.")
        floors = no_floors(params.centre[:1]) if floors is None else floors
        return incomplete.maximise(params, statistics, floors)

    def step_length(self, old: FactorParams, new: FactorParams, statistics: object) -> Value:
        return incomplete.distance(old, new)

    @precise
    def carry(
        self, statistics: incomplete.Statistics, old: FactorParams, new: FactorParams
    ) -> incomplete.Statistics:
        """Restate statistics gathered at `old`, so that they add to those gathered at `new`."""
        return statistics.moved(incomplete.coefficients(new) - incomplete.coefficients(old))


class FisherScoring(DirectSolver):
    """`Exact` for a `Factor`, with the settings of its search for diagonal noise.

    Attributes:
        noise_start: variances (d,) to start from, in place of the three usual starts.
    """

    noise_start: Row | None
    tol: Scalar
    max_steps: Scalar = 1000

    def run(self, target: Factor, data: Data, key: Key, start: object) -> Solution:  # type: ignore[override]
        return target.exact(key, data, self.noise_start, self.tol, self.max_steps)

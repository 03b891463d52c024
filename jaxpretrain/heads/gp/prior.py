"""The prior on the hyperparameters, and the map from them to a kernel."""

from collections.abc import Callable
from typing import Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxpretrain.core.floats import divide
from jaxpretrain.core.struct import Scalar, Struct
from jaxpretrain.core.types import Features
from jaxpretrain.heads.gp.indicators import indicator_scale
from jaxpretrain.heads.gp.kernel import GUESSES, Kernel, Terms, split
from jaxpretrain.numerics.embeddings import VIEWS
from jaxpretrain.numerics.marginals import group_sizes

# In the non-centred parameterisation: the prior is standard normal. The first entry belongs to the
# likelihood, and the last ones are the columns' ARD logits and any trust in a proxy.
Hyperparameters = Float[Array, " hyperparameters"]
Normal = tuple[Scalar, Scalar]

# A probit site's precision is shared among the classes. With more than these it is spread too thin.
MOST_PROBIT_CLASSES = 4
# Standardised cells that differ by less than this are equal.
ROUNDING = 1e-5


class KernelPrior(Struct):
    """The prior of `GaussianProcess`. Each pair is the mean and the deviation of a logarithm.

    Labels are standardised, and each block of features has a variance near 1. Start from
    `KernelPrior.default(classes)`. All numbers are traced, so a new one compiles nothing.

    Attributes:
        linear: the amplitude of each block's linear kernel. "other" serves a block not named.
        rbf: the amplitude of the RBF kernel on "columns" and on "ranks".
        inverse_squared_length: of those two kernels.
        scale: a factor on every amplitude.
        noise: the variance of a label about the latent function.
        ard_spread: the deviation of the columns' ARD logits. A large one lets few columns dominate.
        cluster_exponent: not a logarithm: the amplitude of "clusters" grows with this power of how
            strongly the unlabeled rows cluster. Classes often follow clusters; real values do not.
        warp: for real labels, from 0 to 1: how far the labels' scale may be warped.
        outlier_threshold: for real labels: the leave-one-out error, in predicted deviations, from
            which a label counts as an outlier. Infinity trusts every label.
        trust: not a logarithm: how far a proxy's guess at the classes is taken at its word. At 1
            its probabilities are the prior mean of the classes' indicators.

    >>> prior = jp.KernelPrior.default(None).replace(noise=(-6.0, 0.5))
    >>> jp.GaussianProcess(prior=prior).prior.rbf["columns"]
    (-1.5, 1.5)
    """

    linear: dict[str, Normal]
    rbf: dict[str, Normal]
    inverse_squared_length: dict[str, Normal]
    scale: Normal
    noise: Normal
    ard_spread: Normal
    cluster_exponent: Scalar = 0.0
    warp: Scalar = 1.0
    outlier_threshold: Scalar = 4.5
    trust: Normal = (1.2, 0.6)

    @classmethod
    def default(cls, classes: int | None) -> Self:
        """Return the prior for so many classes, or for regression if that is None."""
        if classes is None:
            return cls(
                linear={
                    "columns": (-1.5, 1.5),
                    "ranks": (-2.5, 1.5),
                    "residuals": (-2.0, 2.0),
                    "clusters": (-2.5, 2.0),
                    **dict.fromkeys(VIEWS, (-2.0, 1.5)),
                    "proxy": (-1.0, 1.5),
                    "other": (-2.5, 1.5),
                },
                rbf={"columns": (-1.5, 1.5), "ranks": (-2.0, 1.5), "residuals": (-2.0, 1.5)},
                inverse_squared_length={
                    "columns": (-1.0, 1.0),
                    "ranks": (-1.0, 1.0),
                    "residuals": (-1.0, 1.0),
                },
                scale=(0.0, 0.3),
                noise=(-1.7, 1.5),
                ard_spread=(0.5, 0.4),
            )
        probit = classes <= MOST_PROBIT_CLASSES
        return cls(
            linear={
                "columns": (-1.5, 1.5),
                "ranks": (-1.5, 1.5),
                "residuals": (-3.0, 2.0),
                "clusters": (-1.2, 1.5),
                "vectors": (-2.5, 1.5),
                "principal": (-0.5, 1.2),
                "neighbours": (-1.0, 1.5),
                "proxy": (-1.0, 1.5),
                "other": (-2.5, 1.5),
            },
            rbf={"columns": (-1.0, 1.5), "ranks": (-1.0, 1.5), "residuals": (-3.0, 1.5)},
            inverse_squared_length={
                "columns": (-0.3, 1.0),
                "ranks": (-0.5, 1.0),
                "residuals": (-1.0, 1.0),
            },
            scale=(2.5, 1.0) if probit else (2.3, 0.3),
            noise=(-3.0, 1.0) if probit else (-0.7, 0.8),
            ard_spread=(0.25, 0.4),
            cluster_exponent=1.0 if probit else 2.0,
        )

    def _normals(self, terms: Terms) -> list[Normal]:
        linear = [self.linear.get(name.split()[0], self.linear["other"]) for name in terms.names]
        rbf = [self.rbf[name] for name in terms.rbf_names]
        lengths = [self.inverse_squared_length[name] for name in terms.rbf_names]
        return [self.scale, self.noise, self.ard_spread, *linear, *rbf, *lengths]

    def _size(self, terms: Terms) -> int:
        return 1 + len(self._normals(terms)) + terms.columns + (GUESSES in terms.names)

    def _kernels(
        self, terms: Terms, z: Features, groups: Int[Array, " d"], classes: int | None
    ) -> tuple[Callable[[Hyperparameters], Kernel], Bool[Array, " d"]]:
        """The map from hyperparameters to a kernel, and which columns vary among the rows `z`."""
        parts = split(terms.blocks, z)
        varies = jnp.ptp(parts["columns"], axis=0) > ROUNDING
        sizes = group_sizes(varies, groups)
        means, deviations = jnp.array(self._normals(terms), z.dtype).T
        if "strength" in parts:
            shift = self.cluster_exponent * jnp.log(parts["strength"][0, 0].clip(1e-3))
            means = means.at[3 + terms.names.index("clusters")].add(shift.astype(z.dtype))

        def kernel(theta: Hyperparameters) -> Kernel:
            drawn = means + deviations * theta[1 : 1 + len(means)]
            scale, noise, spread = jnp.exp(drawn[:3])
            linear, smooth = jnp.split(jnp.exp(drawn[3:]), [len(terms.names)])
            rbf, inverse_squared_length = jnp.split(smooth, 2)
            # A softmax over the groups of columns that vary.
            logits = spread * theta[1 + len(means) :][groups]
            logits = jnp.where(varies, logits, -1e4)
            odds = varies * jnp.exp(logits - lax.stop_gradient(jnp.max(logits)))
            ard = divide(odds, jnp.sum(divide(odds, sizes)))
            trust = None
            if classes and GUESSES in parts:
                trust = (self.trust[0] + self.trust[1] * theta[-1]) * indicator_scale(classes)
                trust = jnp.full(classes, trust, z.dtype)
            return Kernel(scale * linear, scale * rbf, inverse_squared_length, ard, noise, trust)

        return kernel, varies

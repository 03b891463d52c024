"""The prior on the kernel's settings, which are one standard normal vector."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxpretrain.core.types import Features
from jaxpretrain.features.marginals import group_sizes
from jaxpretrain.heads.process.kernel import Kernel, Terms, split
from jaxpretrain.numerics.floats import divide

Settings = Float[Array, " settings"]
Normal = tuple[float, float]  # the mean and the deviation of a logarithm

# How far a column that depends on the others is expected to matter more. The labels may disagree.
_DEPENDENCE = (0.3, 0.4)


class Prior(NamedTuple):
    """By the name of a block. Any other block gets a linear term like that of "factors"."""

    linear: dict[str, Normal]
    gaussian: dict[str, tuple[Normal, Normal]]  # amplitude and sharpness
    scale: Normal
    noise: Normal
    spread: Normal  # of the relevances' logits


FOR_VALUES = Prior(
    linear={
        "columns": (-1.5, 1.5),
        "ranks": (-2.5, 1.5),
        "residuals": (-2, 2),
        "factors": (-2.5, 1.5),
        "clusters": (-2.5, 2),
    },
    gaussian={
        "columns": ((-1.5, 1.5), (-1, 1)),
        "ranks": ((-2, 1.5), (-1, 1)),
        "residuals": ((-2, 1.5), (-1, 1)),
    },
    scale=(0, 0.3),
    noise=(-1.7, 1.5),
    spread=(0.5, 0.4),
)
FOR_PROBIT = Prior(
    linear={
        "columns": (-1.5, 1.5),
        "ranks": (-1.5, 1.5),
        "residuals": (-3, 2),
        "factors": (-2.5, 1.5),
        "clusters": (-1.2, 2.2),
    },
    gaussian={
        "columns": ((-1, 1.5), (-0.3, 1)),
        "ranks": ((-1, 1.5), (-0.5, 1)),
        "residuals": ((-3, 1.5), (-1, 1)),
    },
    scale=(2.5, 1),
    noise=(-3, 1),
    spread=(0.25, 0.4),
)


FOR_INDICATORS = FOR_PROBIT._replace(scale=(2.3, 0.3), noise=(-0.7, 0.8))


class Family(NamedTuple):
    """Kernels with these terms, under this prior."""

    terms: Terms
    prior: Prior

    @property
    def size(self) -> int:
        """The length of the settings. The likelihood has the first, and the columns the last."""
        return 5 + 3 * len(self.terms.names) + self.terms.columns

    def kernels(
        self, z: Features, groups: Int[Array, " d"]
    ) -> tuple[Callable[[Settings], Kernel], Bool[Array, " d"]]:
        """The map from settings to a kernel, and which columns vary among the rows `z`."""
        prior, names, parts = self.prior, self.terms.names, split(self.terms.blocks, z)
        varies = jnp.ptp(parts["columns"], axis=0) > 0
        sizes = group_sizes(varies, groups)
        dependence = parts["dependence"][0] if "dependence" in parts else 0
        smooth = [prior.gaussian.get(name, ((0, 0), (0, 0))) for name in names]
        normals = [_DEPENDENCE, prior.scale, prior.noise, prior.spread]
        normals += [prior.linear.get(name, prior.linear["factors"]) for name in names]
        normals += [pair[0] for pair in smooth] + [pair[1] for pair in smooth]
        means, deviations = np.array(normals, z.dtype).T

        def kernel(settings: Settings) -> Kernel:
            drawn = means + deviations * settings[1 : 1 + len(normals)]
            scale, noise, spread = jnp.exp(drawn[1:4])
            linear, gaussian, sharpness = jnp.exp(drawn[4:]).reshape(3, -1)
            logits = spread * settings[1 + len(normals) :][groups] + drawn[0] * dependence
            logits = jnp.where(varies, logits, -1e4)
            odds = varies * jnp.exp(logits - lax.stop_gradient(jnp.max(logits)))
            relevance = divide(odds, jnp.sum(divide(odds, sizes)))
            return Kernel(scale * linear, scale * gaussian, sharpness, relevance, noise)

        return kernel, varies

"""What the Gaussian process needs of a likelihood.

As in expectation propagation (Minka, 2001), each label is replaced by a site: a Gaussian
pseudo-observation of the latent function. A site is updated from its cavity, the distribution of
the function at its row given all the other sites, which is the leave-one-out prediction.
"""

from typing import NamedTuple, Protocol, Self

from jaxtyping import Array, Bool

from jaxpretrain.core.types import PerRow, Value
from jaxpretrain.heads.gp.posterior import Marginals, Outputs


class Sites(NamedTuple):
    """The labels, and pseudo-observations of variance (noise + `extra_variance`) / weight."""

    labels: Outputs
    weight: PerRow
    values: Outputs
    extra_variance: PerRow

    def variance(self, noise: Value) -> PerRow:
        # Far below this weight, a row's leave-one-out variance would be lost to rounding.
        return (noise + self.extra_variance) / self.weight.clip(1e-4)


class Likelihood(Protocol):
    """How labels follow from the latent function."""

    @property
    def independent_outputs(self) -> int:
        """How many of the function's outputs are free."""

    @property
    def tempering(self) -> float:
        """The exponent of the marginal likelihood, below 1 where outputs are not independent."""

    @property
    def sweeps(self) -> int:
        """How many rounds of `update_sites` they need to settle."""

    def at(self, hyperparameter: Value, sites: Sites) -> Self:
        """This likelihood at a value of its one hyperparameter, whose prior is standard normal."""

    def observations(self, sites: Sites) -> tuple[Outputs, Value]:
        """The values to condition on, and the log Jacobian of the map from labels to them."""

    def update_sites(self, sites: Sites, cavity: Marginals, noise: Value) -> Sites:
        """One sweep over all sites at once."""

    def log_site_normalisers(self, sites: Sites, cavity: Marginals, noise: Value) -> Value:
        """log p(labels) less the log density of the pseudo-observations."""

    def calibrated(self, sites: Sites, cavity: Marginals) -> tuple[Self, Bool[Array, " n"]]:
        """Rescaled to fit the draws' leave-one-out errors; and which labels are outliers."""

    def predict(self, latent: Marginals, novelty: PerRow) -> Outputs:
        """Means or probabilities, from each draw's marginals with the noise added."""

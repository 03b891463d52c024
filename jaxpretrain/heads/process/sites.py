"""What the sampler and the posterior need of a likelihood."""

from typing import NamedTuple, Protocol, Self

from jaxtyping import Array, Bool

from jaxpretrain.core.types import PerRow, Value
from jaxpretrain.heads.process.posterior import Belief, Outputs


class Sites(NamedTuple):
    """Each label's stand-in: values with normal noise of variance (noise + `extra`) / weight."""

    labels: Outputs
    weight: PerRow
    values: Outputs
    extra: PerRow

    def noise(self, level: Value) -> PerRow:
        # Far below this weight, a row's left-out variance would be lost to rounding.
        return (level + self.extra) / self.weight.clip(1e-4)


class Likelihood(Protocol):
    """How labels follow from the latent function."""

    @property
    def freedom(self) -> int:
        """How many independent outputs the function has."""

    @property
    def credence(self) -> float:
        """The power to which the marginal likelihood is raised."""

    @property
    def sweeps(self) -> int:
        """How many rounds of conditioning and `refresh` settle the sites."""

    def tuned(self, setting: Value) -> Self:
        """This likelihood at a value of its one setting, whose prior is standard normal."""

    def observe(self, sites: Sites) -> tuple[Outputs, Value]:
        """The values to condition on, and the log Jacobian of the map from labels to them."""

    def refresh(self, sites: Sites, left_out: Belief, noise: Value) -> Sites:
        """Better stand-ins, given what the other labels say about each row."""

    def calibrated(self, sites: Sites, left_out: Belief) -> tuple[Self, Bool[Array, " n"]]:
        """Scaled so that the samples' left-out beliefs are right; and which labels are wild."""

    def predict(self, beliefs: Belief, novelty: PerRow) -> Outputs:
        """Means or probabilities from the samples' beliefs, whose variances include the noise."""

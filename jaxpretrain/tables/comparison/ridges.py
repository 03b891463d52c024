"""Several blends of ridge fits as one head, since they share most of their work."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxpretrain.core.data import Batch
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import static
from jaxpretrain.core.types import Features, Key, Value
from jaxpretrain.heads.blend import Blend, Candidates
from jaxpretrain.heads.linear import LinearParams


class Blends(Blend):
    """`Blend(only=part)` for each of `parts`. Their outputs stand side by side, in that order."""

    parts: tuple[tuple[str, ...], ...] = static(default=())

    @classmethod
    def of(cls, classes: int | None, parts: list[tuple[str, ...]]) -> "Blends":
        return cls(classes, tuple(sorted(set().union(*parts))), parts=tuple(parts))

    def exact(self, key: Key, data: Batch) -> Solution:
        fits = self.candidates(data)
        members = (np.flatnonzero(np.isin(self.names, part)) for part in self.parts)
        means = [Candidates(*(each[own] for each in fits)).average() for own in members]
        coef, intercept = (jnp.hstack([mean[at] for mean in means]) for at in (0, 1))
        return Solution.judge(LinearParams(coef, intercept))

    def loss(self, params: LinearParams, data: Batch) -> Value:
        """That of the first part."""
        width = params.coef.shape[1] // len(self.parts)
        labels = data.rows[1] if self.classes else data.rows[1][:, None]
        first = jax.tree.map(lambda leaf: leaf[..., :width], params)
        return super().loss(first, data.replace(rows=(data.rows[0], labels)))

    def predict_proba(self, params: LinearParams, z: Features) -> Float[Array, "n outputs"]:
        return jax.nn.softmax(params(z).reshape(len(z), len(self.parts), -1)).reshape(len(z), -1)

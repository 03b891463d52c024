"""The blocks that the kernel reads, from a model that names them or from plain features."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxpretrain.core.data import Batch
from jaxpretrain.core.types import Blocks, Features, Row
from jaxpretrain.numerics.marginals import Margins, harmonics


def layout(blocks: Blocks | None, width: int) -> Blocks:
    """`blocks`, or else those that `Reader` makes of `width` plain features."""
    return blocks or (("columns", width), ("ranks", harmonics(width) * width), ("excess", width))


class Reader(NamedTuple):
    """Standardises and ranks plain features, by the labeled rows. Named blocks pass unchanged."""

    margins: Margins | None

    @classmethod
    def of(cls, blocks: Blocks | None, data: Batch, groups: Int[Array, " d"]) -> Self:
        return cls(None if blocks else Margins.of(data, groups, data.rows.dtype))

    def __call__(self, z: Features) -> Float[Array, "n width"]:
        if (margins := self.margins) is None:
            return z
        if z.shape[1] != len(margins.centre):
            raise ValueError(
                f"The features must have {len(margins.centre)} columns, not {z.shape[1]}."
            )

        def read(row: Row) -> Float[Array, " width"]:
            views = margins.views(jnp.nan_to_num(margins.scores(row)))
            return jnp.concatenate([*views, margins.excess(row)])

        return jax.vmap(read)(z)

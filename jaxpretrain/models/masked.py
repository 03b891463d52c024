"""The masked autoencoder (He et al., 2022, "Masked autoencoders are scalable vision learners")."""

import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxpretrain.core.checks import check_count, check_encoder, check_positive, concrete
from jaxpretrain.core.struct import PyTree, Scalar, static
from jaxpretrain.core.types import Key, PerRow
from jaxpretrain.models.reconstruction import Reconstruction, Standardised, like_rows, row_sums

if TYPE_CHECKING:
    from jaxpretrain.encoders.modes import Encoder


class MaskedAutoencoder(Reconstruction):
    """Restore a row from which cells were hidden (Vincent et al., 2010; He et al., 2022).

    With u the standardised row, M a mask that hides each cell or patch with probability r, and a
    weight w_j of 1 for a hidden cell and `visible_weight` for any other,

        objective = E_M sum_j w_j log N(u_j; g(h((1 - M) u / (1 - r)))_j, 1) / E[w_j].

    That is a composite likelihood, and not a density: compare it only among masked models with the
    same settings. The representation is h(u), flattened. Rows have any shape (m, ...).

    Attributes:
        encoder: h, a flax module from (rows, ...) to (rows, ...).
        decoder: g, a flax module from h's output to as many numbers as a row has.
        ratio: r.
        patch: the side of the squares, on a row's first two axes, that are hidden together. A
            tuple gives their extent along each leading axis: (4,) hides spans of a sequence.
            Channels after those axes are hidden with their patch. 1 hides each cell on its own.
        visible_weight: 0 scores the hidden cells alone, as He et al. do. On rows of few cells,
            that lets a unit of h collapse onto one cell.

    >>> model = jp.MaskedAutoencoder(jp.encoders.MLP([8, 2]), jp.encoders.MLP([8, 5]))
    >>> x = jax.random.normal(key, (64, 1)) * jnp.ones(5)
    >>> model.transform(jp.solve(key, model, x, jp.Training(20)).params, x).shape
    (64, 2)
    """

    encoder: "Encoder" = static()
    decoder: "Encoder" = static()
    ratio: Scalar = 0.3
    patch: int | tuple[int, ...] = static(default=1)
    visible_weight: Scalar = 1.0

    def check_settings(self) -> None:
        check_encoder(self.encoder)
        check_encoder(self.decoder)
        if concrete(self.ratio) and not 0 < self.ratio < 1:
            raise ValueError(f"ratio must be a share between 0 and 1, not {self.ratio}.")
        check_positive("visible_weight", self.visible_weight, or_zero=True)
        if isinstance(self.patch, list):
            object.__setattr__(self, "patch", tuple(self.patch))
        for extent in self.patch if isinstance(self.patch, tuple) else [self.patch]:
            check_count("patch", extent)

    @property
    def networks(self) -> dict[str, "Encoder"]:
        return {"encoder": self.encoder, "decoder": self.decoder}

    def init_networks(self, key: Key, u: Standardised) -> dict[str, PyTree]:
        from jaxpretrain.encoders import initialise, run  # flax is slow to import

        first, second = jax.random.split(key)
        encoding = initialise(self.encoder, first, u)
        h = jax.eval_shape(lambda: run(self.encoder, encoding, u)[0])
        decoding = initialise(self.decoder, second, jnp.zeros(h.shape, h.dtype))
        return {"encoder": encoding, "decoder": decoding}

    def represent(self, params: PyTree, u: Standardised, key: Key | None) -> tuple[Array, PyTree]:
        from jaxpretrain.encoders import run

        h, variables = run(self.encoder, params["encoder"], u, key)
        return h, params | {"encoder": variables}

    def objective(
        self, params: PyTree, u: Standardised, key: Key, training: bool
    ) -> tuple[PerRow, PyTree]:
        from jaxpretrain.encoders import run

        first, second = (jax.random.fold_in(key, part) if training else None for part in (1, 2))
        hidden = self.mask(key, u.shape)
        # Scaled as in dropout, so that the encoder's input is as large as that of a whole row.
        h, params = self.represent(params, jnp.where(hidden, 0, u) / (1 - self.ratio), first)
        output, variables = run(self.decoder, params["decoder"], h, second)
        mean_weight = self.ratio + (1 - self.ratio) * self.visible_weight
        weights = jnp.where(hidden, 1, self.visible_weight) / mean_weight
        terms = weights * (u - like_rows("decoder", output, u)) ** 2 + math.log(2 * math.pi)
        return -row_sums(terms) / 2, params | {"decoder": variables}

    def mask(self, key: Key, shape: tuple[int, ...]) -> Bool[Array, "..."]:
        """Return which cells are hidden, for rows of shape (n, ...)."""
        rows, *sides = shape
        if isinstance(extents := self.patch, int):
            extents = (1,) * len(sides) if extents == 1 else (extents,) * min(2, len(sides))
        counts = [-(-side // extent) for side, extent in zip(sides, extents, strict=False)]
        if len(extents) > len(sides) or math.prod(counts) < 2:
            raise ValueError(
                f"patch={self.patch} must cut a row of shape {tuple(sides)} into two or more parts."
            )
        hidden = jax.random.bernoulli(key, self.ratio, (rows, *counts))
        for axis, extent in enumerate(extents, 1):
            hidden = jnp.repeat(hidden, extent, axis)
        hidden = hidden[:, *map(slice, sides[: len(extents)])]
        return jnp.broadcast_to(
            jnp.expand_dims(hidden, tuple(range(hidden.ndim, len(shape)))), shape
        )

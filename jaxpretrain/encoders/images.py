"""From image files to vectors: for a table's column of paths, and for a distillation's teacher."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxpretrain.core.struct import PyTree
from jaxpretrain.encoders.batches import batch_size, batched, forward
from jaxpretrain.encoders.convolutional import FramePool
from jaxpretrain.encoders.modes import Encoder
from jaxpretrain.runtime.threads import in_threads
from jaxpretrain.storage.images import Preprocessing

_IMAGES_AT_ONCE = 8

Batch = tuple[Sequence[int], Float[np.ndarray, "batch width"]]


class ImageEncoder(NamedTuple):
    """A frozen network, with the preprocessing that it expects. A `FramePool` takes videos."""

    network: Encoder
    variables: PyTree
    preprocessing: Preprocessing

    def embed(
        self, paths: Sequence[Path], read: Callable[[Path, Preprocessing], np.ndarray]
    ) -> Iterator[Batch]:
        """Yield places among `paths`, in order, with the vectors of `read(path, preprocessing)`."""
        rows = batch_size(1 if isinstance(self.network, FramePool) else _IMAGES_AT_ONCE)
        variables = jax.device_put(self.variables)

        def embed(places: Sequence[int]) -> Batch:
            images = np.stack([read(paths[at], self.preprocessing) for at in places])
            # The last batch is filled up, so that it needs no compilation of its own.
            vectors = forward(self.network, variables, np.resize(images, (rows, *images.shape[1:])))
            return places, np.asarray(vectors, np.float32)[: len(places)]

        return in_threads(embed, batched(range(len(paths)), rows))

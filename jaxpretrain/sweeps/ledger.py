"""Which of a cell's trials are done, on this host and on the others."""

import hashlib

import jax
import numpy as np

from jaxpretrain.sweeps.chunks import Chunk
from jaxpretrain.sweeps.hosts import gather

_TO_DO = -1


class Ledger:
    """The arrays of a `Chunk` of every seed, filled in as chunks finish."""

    def __init__(self, seeds: np.ndarray, order: np.ndarray, metrics: int) -> None:
        self.seeds, self._order = seeds, order
        self.risks = np.zeros(len(seeds))
        self.statuses = np.full(self.risks.shape, _TO_DO, np.int8)
        self.metrics = np.zeros((*self.risks.shape, metrics))

    def _places(self, seeds: np.ndarray) -> np.ndarray:
        rank = np.searchsorted(self.seeds, seeds, sorter=self._order)
        return self._order[np.minimum(rank, len(self.seeds) - 1)]

    def enter(self, chunk: Chunk) -> Chunk:
        """Return the part that was entered: the seeds that were asked for, and not yet done."""
        places = self._places(chunk.seeds)
        wanted = (self.seeds[places] == chunk.seeds) & (self.statuses[places] == _TO_DO)
        new, places = chunk.take(wanted), places[wanted]
        self.risks[places], self.statuses[places], self.metrics[places] = new[1:]
        return new

    def missing(self, seeds: np.ndarray) -> np.ndarray:
        return seeds[self.to_do()[self._places(seeds)]]

    def whole(self) -> Chunk:
        return Chunk(self.seeds, self.risks, self.statuses, self.metrics)

    def to_do(self) -> np.ndarray:
        """For each seed, whether its trials are missing."""
        return self.statuses == _TO_DO

    def share(self) -> None:
        """Give every host what any has done. Every host must call this."""
        if jax.process_count() > 1:
            statuses = gather(self.statuses)
            holder = np.argmax(statuses != _TO_DO, axis=0), np.arange(len(self.seeds))
            self.risks, self.statuses = gather(self.risks)[holder], statuses[holder]
            if self.metrics.size:
                self.metrics = gather(self.metrics)[holder]


def check_hosts_agree(keys: list[str], seeds: np.ndarray) -> None:
    """`keys` are those of the sweep's cells."""
    digest = hashlib.sha256("".join(keys).encode() + seeds.tobytes()).digest()
    digests = gather(np.frombuffer(digest, np.uint8))
    if np.any(digests != digests[0]):
        raise ValueError("The processes were given different sweeps. Give each the same one.")

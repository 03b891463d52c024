"""Which of a cell's trials are done, on this host and on the others."""

import hashlib
import json
from typing import Any

import jax
import numpy as np

from jaxpretrain.sweeps.chunks import Chunk
from jaxpretrain.sweeps.hosts import gather

_TO_DO = -1


class Ledger:
    """The arrays of a `Chunk` of every seed, filled in as chunks finish."""

    def __init__(self, seeds: np.ndarray, order: np.ndarray, learners: int, metrics: int) -> None:
        self.seeds, self._order = seeds, order
        self.risks = np.zeros((len(seeds), learners))
        self.statuses = np.full(self.risks.shape, _TO_DO, np.int8)
        self.metrics = np.zeros((*self.risks.shape, metrics))

    def _places(self, seeds: np.ndarray) -> np.ndarray:
        rank = np.searchsorted(self.seeds, seeds, sorter=self._order)
        return self._order[np.minimum(rank, len(self.seeds) - 1)]

    def enter(self, chunk: Chunk) -> Chunk:
        """Return the part that was entered: the seeds that were asked for, and not yet done."""
        places = self._places(chunk.seeds)
        wanted = (self.seeds[places] == chunk.seeds) & (self.statuses[places, 0] == _TO_DO)
        new, places = Chunk(*(column[wanted] for column in chunk)), places[wanted]
        self.risks[places], self.statuses[places], self.metrics[places] = new[1:]
        return new

    def whole(self) -> Chunk:
        return Chunk(self.seeds, self.risks, self.statuses, self.metrics)

    def to_do(self) -> np.ndarray:
        """For each seed, whether its trials are missing."""
        return self.statuses[:, 0] == _TO_DO

    def share(self) -> None:
        """Give every host what any has done. Every host must call this."""
        if jax.process_count() > 1:
            statuses = gather(self.statuses)
            holder = np.argmax(statuses[..., 0] != _TO_DO, axis=0), np.arange(len(self.seeds))
            self.risks, self.statuses = gather(self.risks)[holder], statuses[holder]
            if self.metrics.size:
                self.metrics = gather(self.metrics)[holder]


def check_hosts_agree(settings: dict[str, Any], seeds: np.ndarray) -> None:
    if jax.process_count() > 1:
        digest = hashlib.sha256(json.dumps(settings).encode() + seeds.tobytes()).digest()
        digests = gather(np.frombuffer(digest, np.uint8))
        if np.any(digests != digests[0]):
            raise ValueError("The processes were given different sweeps. Give each the same one.")

"""Which of a cell's trials are done, on this host and on the others."""

import hashlib
import json
from typing import Any

import jax
import numpy as np

from jaxpretrain.experiments.sweeps.chunks import Chunk
from jaxpretrain.experiments.sweeps.hosts import gather

_TO_DO = -1


class Ledger:
    """The arrays of a `Chunk` of every seed, filled in as chunks finish."""

    def __init__(self, seeds: np.ndarray, order: np.ndarray, learners: int, metrics: int) -> None:
        self.seeds, self._order = seeds, order
        self.risks = np.zeros((len(seeds), learners))
        self.statuses = np.full(self.risks.shape, _TO_DO, np.int8)
        self.metrics = np.zeros((*self.risks.shape, metrics))

    def enter(self, chunk: Chunk) -> None:
        """Seeds that were not asked for are passed over."""
        rank = np.searchsorted(self.seeds, chunk.seeds, sorter=self._order)
        places = self._order[np.minimum(rank, len(self.seeds) - 1)]
        wanted = self.seeds[places] == chunk.seeds
        self.risks[places[wanted]] = chunk.risks[wanted]
        self.statuses[places[wanted]] = chunk.statuses[wanted]
        self.metrics[places[wanted]] = chunk.metrics[wanted]

    def whole(self) -> Chunk:
        return Chunk(self.seeds, self.risks, self.statuses, self.metrics)

    def missing(self) -> np.ndarray:
        return self.seeds[self.statuses[:, 0] == _TO_DO]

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

"""The learners of one comparison, on one fold."""

import copy
import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Protocol, cast, runtime_checkable

import numpy as np
from jaxtyping import Float, Int, Num
from sklearn.base import BaseEstimator, is_classifier

from jaxpretrain.core.checks import check_choice
from jaxpretrain.core.types import Key, Seed
from jaxpretrain.learners.base import Learner
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.models import Ensemble
from jaxpretrain.tables.comparison.peers import Peer, from_estimator, outside_baselines
from jaxpretrain.tables.comparison.ranking import (
    BEST,
    LABELS_ONLY,
    NO_PROXY,
    ON_TFIDF,
    ON_VECTORS,
    PRETRAINED,
)
from jaxpretrain.tables.comparison.ridges import Blends
from jaxpretrain.tables.comparison.text_peers import on_tfidf, on_vectors
from jaxpretrain.tables.fit import TableFit
from jaxpretrain.tables.partly_labeled import PartlyLabeled
from jaxpretrain.tables.pipeline import Pipeline, Pretrained, phase_keys

# Ridge fits to some of a representation's blocks. The kernel's needs no pretraining.
_ONE_KIND = {
    "factors only": ("factors",),
    "mixtures only": ("clusters", "clusters and kernel", "kernel and clusters"),
}
_RIDGES = {"kernel": ("kernel",), "linear + kernel": ("linear", "logistic", "kernel")}
# Budgets up to this share one compilation, which saves more than their padding costs.
_SHARED_LABELS = 100


@runtime_checkable
class HasPipeline(Protocol):
    """An estimator that is a `Pipeline` underneath, so that its draws can share a pretraining."""

    random_state: Seed
    proxy: str | None

    def as_pipeline(self, classes: int | None) -> Pipeline: ...

    def label_weights(
        self, y: Num[np.ndarray, "n ..."], weight: Float[np.ndarray, " n"], names: np.ndarray | None
    ) -> Float[np.ndarray, " n"]: ...


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A learner on one fold's training rows, ready for draws of labels.

    Attributes:
        key: for phase 2.
        semi_supervised: whether it learns from the unlabeled rows, beyond scaling by them.
        weigh: from a draw's labels to their weights, for an estimator with class weights.
        siblings: the candidates, this one included, whose outputs its fit gives side by side.
        holds_lock: whether its fits mostly run Python, as scikit-learn's do on few labels.
    """

    pretrained: Pretrained
    key: Key
    is_baseline: bool
    semi_supervised: bool = True
    weigh: Callable[[np.ndarray], Float[np.ndarray, " n"] | None] = lambda y: None
    siblings: tuple[str, ...] = ()
    holds_lock: bool = False

    def fit(self, rows: Int[np.ndarray, " n"], y: Num[np.ndarray, " n"]) -> TableFit:
        # A copy, since a plain learner may keep its fit in itself while another thread fits too.
        own = self.pretrained.replace(learner=copy.copy(self.pretrained.learner))
        return own.fit_head(self.key, rows, y, self.weigh(y))


def candidates(
    pipeline: Pipeline,
    data: PartlyLabeled,
    train: Int[np.ndarray, " m"],
    added: Mapping[str, Learner | BaseEstimator],
    baselines: Collection[str] | None,
    budgets: list[int],
    seed: int,
) -> tuple[Pretrained, dict[str, Candidate]]:
    """The training rows as the default pipeline encodes them, and each candidate by name."""
    for name in added.keys() & {LABELS_ONLY, BEST, NO_PROXY}:
        raise ValueError(f"The name {name!r} is taken. Give your learner another.")
    weight, (first, second) = np.bincount(train, minlength=len(data.y)), phase_keys(seed)
    weight, classes = weight.astype(float), data.classes
    shared = max(budget * (budget <= _SHARED_LABELS) for budget in budgets)
    default = pipeline.prepare(first, data.table, weight).replace(least_labels=shared)

    def on_default_columns(peer: Peer) -> Candidate:
        return Candidate(default.replace(learner=peer), second, True, peer.semi_supervised)

    def given(learner: Learner | BaseEstimator) -> Candidate:
        if isinstance(learner, HasPipeline):
            return _our_estimator(learner, pipeline, data, weight, seed)
        if hasattr(learner, "get_params"):
            return on_default_columns(from_estimator(learner, classes))
        own = dataclasses.replace(pipeline, learner=learner, plain=True)
        return Candidate(own.prepare(first, data.table, weight), second, False)

    main = given(added[PRETRAINED]) if PRETRAINED in added else Candidate(default, second, False)
    alone = main.pretrained.replace(labeled_only=True)
    chosen = {
        PRETRAINED: dataclasses.replace(main, is_baseline=False),
        LABELS_ONLY: dataclasses.replace(
            main, pretrained=alone, is_baseline=True, semi_supervised=False
        ),
    }
    if data.proxy is not None:
        chosen[NO_PROXY] = chosen[PRETRAINED]
        helped = main.pretrained.with_proxy(data.proxy, data.names)
        chosen[PRETRAINED] = dataclasses.replace(chosen[NO_PROXY], pretrained=helped)
    peers = outside_baselines(classes, len(default.encoded.rows), seed)
    built_in = {
        name: dataclasses.replace(on_default_columns(peer), holds_lock=True)
        for name, peer in peers.items()
    }
    if peer := on_vectors(default.encoded, classes):
        built_in[ON_VECTORS] = on_default_columns(peer)
    if peer := on_tfidf(default.encoded, classes):
        positions = np.arange(len(weight), dtype=float)[:, None]
        shown = np.bincount(default.encoded.rows, minlength=len(weight)).astype(float)
        built_in[ON_TFIDF] = Candidate(
            Pipeline(cast(Learner, peer), classes=classes).prepare(first, positions, shown),
            second,
            True,
            False,
        )
    names, spelling = [*built_in, *_RIDGES], {name.lower(): name for name in (*built_in, *_RIDGES)}
    asked = names if baselines is None else [spelling.get(name.lower(), name) for name in baselines]
    for name in asked:
        check_choice("Each of baselines", name, names)
    ridges = {name: _RIDGES[name] for name in asked if name in _RIDGES}
    ridges |= _ONE_KIND if baselines is None and PRETRAINED not in added else {}
    built_in |= _ridge_candidates(default, second, ridges)
    chosen |= {name: built_in[name] for name in (*asked, *ridges)}
    return default, chosen | {name: given(own) for name, own in added.items() if name != PRETRAINED}


def _ridge_candidates(
    default: Pretrained, key: Key, parts: dict[str, tuple[str, ...]]
) -> dict[str, Candidate]:
    model = Ensemble(missing=default.encoded.encoding.encoder.missing)
    head = Blends.of(default.pipeline.classes, list(parts.values()))
    shared = default.replace(learner=TwoPhase(model, head))
    return {
        name: Candidate(shared, key, name in _RIDGES, name not in _RIDGES, siblings=tuple(parts))
        for name in parts
    }


def _our_estimator(
    estimator: HasPipeline,
    pipeline: Pipeline,
    data: PartlyLabeled,
    weight: Float[np.ndarray, " rows"],
    seed: int,
) -> Candidate:
    """The estimator's own pipeline and keys, on the table as the user gave it."""
    if is_classifier(estimator) != bool(data.classes):
        raise ValueError(f"The task is {data.task}, which {estimator!r} does not do.")
    if estimator.proxy is not None:
        raise ValueError("Give proxy= to compare itself, and not to an estimator among learners.")
    own = estimator.as_pipeline(data.classes)
    own = dataclasses.replace(
        own,
        column_kinds=own.column_kinds or pipeline.column_kinds,
        embed=own.embed or pipeline.embed,
    )
    first, second = phase_keys(seed if estimator.random_state is None else estimator.random_state)

    def weigh(y: np.ndarray) -> Float[np.ndarray, " n"]:
        return estimator.label_weights(y, np.ones(len(y)), data.names)

    return Candidate(own.prepare(first, data.table, weight), second, True, weigh=weigh)

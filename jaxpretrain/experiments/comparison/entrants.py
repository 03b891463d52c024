"""The learners of one comparison, on one fold."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from jaxpretrain.core.checks import check_choice
from jaxpretrain.core.settings import settings_of, with_settings
from jaxpretrain.core.struct import Struct
from jaxpretrain.core.types import Key
from jaxpretrain.experiments.comparison.peers import from_estimator, outside_baselines
from jaxpretrain.experiments.comparison.standings import BEST, LABELS_ONLY, PRETRAINED
from jaxpretrain.experiments.partly_labeled import Features, Trainer
from jaxpretrain.heads import Blend
from jaxpretrain.learners.base import check_learner
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.models import Ensemble

# Ridge fits to some of a representation's blocks. The kernel's needs no pretraining.
_ONE_KIND = {
    "factors only": ("factors",),
    "mixtures only": ("clusters", "clusters and kernel", "kernel and clusters"),
}
_RIDGES = {"kernel": ("kernel",), "linear + kernel": ("linear", "logistic", "kernel")}
# They are quick enough at this size that one compilation can serve every smaller budget.
_RIDGE_LABELS = 256


class Entrant(NamedTuple):
    trainer: Trainer
    features: Features
    is_baseline: bool


def entrants(
    key: Key,
    features: Features,
    plain: Features,
    classes: int | None,
    added: Mapping[str, Any],
    baselines: Collection[str] | None,
    seed: int,
) -> dict[str, Entrant]:
    """`plain` features, whose numbers are untouched, go to a user's own learners."""
    shared: dict[int, list[Any]] = {id(features): [], id(plain): []}

    def enter(learner: Any, own: Features, baseline: bool, least: int = 64) -> Entrant:
        trainer = Trainer(key, learner, own.unlabeled, shared[id(own)], least)
        return Entrant(trainer, own, baseline)

    def given(learner: Any) -> Entrant:
        if hasattr(learner, "get_params"):
            return enter(from_estimator(learner, classes), features, True)
        check_learner(learner)
        return enter(_for_classes(learner, classes), plain, False)

    def ridge(candidates: tuple[str, ...], baseline: bool) -> Entrant:
        learner = TwoPhase(Ensemble(missing=features.encoder.missing), Blend(classes, candidates))
        return enter(learner, features, baseline, _RIDGE_LABELS)

    if PRETRAINED in added:
        main = given(added[PRETRAINED])._replace(is_baseline=False)
    else:
        main = enter(features.default_learner(classes), features, False)
    alone = Trainer(key, main.trainer.learner, None)
    field = {PRETRAINED: main, LABELS_ONLY: Entrant(alone, main.features, True)}
    peers = outside_baselines(classes, len(features.rows), seed)
    built = {name: enter(peer, features, True) for name, peer in peers.items()}
    built |= {name: ridge(candidates, True) for name, candidates in _RIDGES.items()}
    spelling = {name.lower(): name for name in built}
    for name in baselines or ():
        check_choice("Each of baselines", spelling.get(name.lower(), name), built)
    field |= (
        built if baselines is None else {(n := spelling[b.lower()]): built[n] for b in baselines}
    )
    if baselines is None and PRETRAINED not in added:
        field |= {name: ridge(candidates, False) for name, candidates in _ONE_KIND.items()}
    for name in added.keys() & {LABELS_ONLY, BEST}:
        raise ValueError(f"The name {name!r} is taken. Give your learner another.")
    return field | {name: given(learner) for name, learner in added.items() if name != PRETRAINED}


def _for_classes(learner: Any, classes: int | None) -> Any:
    """The learner with each `classes` field set from the labels."""
    settings = settings_of(learner) if isinstance(learner, Struct) else {}
    paths = [path for path in settings if path.endswith("head__classes")]
    if isinstance(learner, TwoPhase) and bool(classes) != bool(
        paths and (classes or settings[paths[0]])
    ):
        kind, head = ("classes", "Logistic()") if classes else ("values", "TunedRidge()")
        raise ValueError(f"y holds {kind}, which {learner.head!r} does not predict. Try {head}.")
    return with_settings(learner, dict.fromkeys(paths, classes)) if paths else learner

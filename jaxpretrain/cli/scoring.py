"""The cross-validated score that `fit` and `suggest` print."""

import dataclasses
import math
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from jaxpretrain.cli.common import print_table
from jaxpretrain.cli.tables import Request, Source

if TYPE_CHECKING:
    from collections.abc import Sequence

    from jaxpretrain.tables.held_out import Refits
    from jaxpretrain.tables.labelling import Score
    from jaxpretrain.tables.partly_labeled import PartlyLabeled

# A larger confusion matrix is left to the report.
_MOST_PRINTED_CLASSES = 20
_OTHER_METRICS = {"balanced_accuracy": "Balanced accuracy", "auc": "AUC"}

Group = Annotated[
    str | None, typer.Option(help="A column, such as the subject, to hold out for the score.")
]


class Scored(NamedTuple):
    """A score, or else why there is none."""

    score: "Score | None"
    cause: str | None = None


def labels_of(source: Source) -> "PartlyLabeled":
    """The columns that give features, with the labels so far."""
    from jaxpretrain.tables.partly_labeled import PartlyLabeled

    data = source.data
    table = data.frame[data.encoder.names]
    return PartlyLabeled.read(table, data.y, data.task, few_labels=True, proxy=data.proxy)


def refits_of(source: Source, labels: "PartlyLabeled", seed: int) -> "Refits":
    from jaxpretrain.tables.held_out import Refits
    from jaxpretrain.tables.pipeline import Pipeline

    pipeline = Pipeline(column_kinds=source.data.fitted_kinds, classes=labels.classes)
    return Refits.of(pipeline, labels, seed)._replace(progress=True)


def measure(
    request: Request,
    source: Source,
    refits: "Refits",
    group: str | None = None,
    rounds: bool = False,
) -> Scored:
    """With `rounds`, also measure what the last label file added."""
    from jaxpretrain.tables.design_columns import read_groups
    from jaxpretrain.tables.labelling.score import check_testable, score_of

    labeled, data = source.labeled, refits.data
    random = data.labeled & ~source.in_data(labeled.train_only())
    groups = read_groups(source.data.frame, group)[1]
    try:
        with request.needing_random_labels(source):
            check_testable(data, random, groups)
    except ValueError as error:
        return Scored(None, f"There is no score yet. {error}")
    latest = source.in_data(labeled.last_round()[1]) if rounds else None
    score = score_of(refits, random, groups, request.seed, latest)
    warnings = score.warnings + labeled.warnings
    if skipped := labeled.sampling.skipped.sum():
        warnings.append(f"The score is of rows that get a label: {skipped:,} were skipped.")
    return Scored(dataclasses.replace(score, warnings=warnings))


def summary(source: Source, scored: Scored) -> dict[str, Any]:
    """The figures for `--report`. The metric's is None where there is no score."""
    if scored.score is None:
        metrics = ["accuracy", *_OTHER_METRICS] if source.data.classes else ["r2"]
        return dict.fromkeys(metrics) | {"warnings": [scored.cause]}
    return scored.score.summary() | {"classes": source.data.classes}


def print_score(source: Source, scored: Scored, grouped: bool = False, full: bool = True) -> None:
    """Without `full`, leave out the figures for each class."""
    if (score := scored.score) is None:
        print(scored.cause)
        return
    name = "accuracy" if score.metric == "accuracy" else "R^2"
    figure = score.score, score.low, score.high
    held = f"in {score.folds} fold{'s' * (score.folds > 1)}" + " of whole groups" * grouped
    print(
        f"Cross-validated {name} on {score.tested:,} random labels, {held}: "
        f"{_span(figure)}. A constant guess gets {score.constant:.3f}."
    )
    if score.added:
        file, rows = source.labeled.last_round()
        print(f"The {rows.sum():,} labels of {file} added {_span(score.added, '+')}.")
    if full and score.confusion is not None:
        print(*(f"{_OTHER_METRICS[n]}: {_span(own)}." for n, own in score.others.items()))
        _print_classes(score, source.data.classes or [])
    for text in score.warnings:
        print(f"Warning: {text}")
    for column, figure in score.by_subject.items():
        print(f"On rows with a new {column!r}, the {name} is {_span(figure)}.")


def _span(figure: "Sequence[float]", sign: str = "") -> str:
    if math.isnan(figure[0]):
        return "undefined, since the random labels are all alike"
    return "{:{s}.3f} (95% interval {:{s}.3f} to {:{s}.3f})".format(*figure, s=sign)


def _print_classes(score: "Score", classes: list[str]) -> None:
    def share(value: float) -> str:
        return "" if math.isnan(value) else f"{value:.2f}"

    shown = classes if len(classes) <= _MOST_PRINTED_CLASSES else []
    rows = zip(classes, score.confusion, score.precision, score.recall, strict=True)  # type: ignore[arg-type]
    print_table(
        ["class", "labels", "precision", "recall", *(f"as {name}" for name in shown)],
        [
            [name, counts.sum(), share(precision), share(recall), *counts[: len(shown)]]
            for name, counts, precision, recall in rows
        ],
    )

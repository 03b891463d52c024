"""Which labeled rows test, and which are drawn to train on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxpretrain.core.checks import check_count

DEFAULT_BUDGETS = (10, 20, 50, 100, 200)
MOST_BUDGET = 2000
_LEAST_BUDGET, _LEAST_GROUPS, _FEW_LABELS = 3, 6, 150
# A fold. More would barely narrow the intervals.
_TEST_ROWS = 1000


class Fold(NamedTuple):
    """Row numbers of the table."""

    test: np.ndarray  # labeled
    train: np.ndarray  # labeled or not; the only rows that anything is fitted to
    units: np.ndarray  # the group, or the stretch of time, that each test row is resampled with


def make_folds(
    rng: np.random.Generator,
    labeled: Bool[np.ndarray, " rows"],
    strata: Int[np.ndarray, " rows"],
    groups: Int[np.ndarray, " rows"] | None,
    times: Int[np.ndarray, " rows"] | None,
) -> list[Fold]:
    """No group is on both sides of a fold, and with `times` its test rows come after all others."""
    rows, known = np.arange(len(labeled)), np.flatnonzero(labeled)
    count = 5 if len(known) < _FEW_LABELS and times is None else 3
    if groups is None:
        side = np.full(len(rows), -1)
        side[known] = _stratified_folds(rng, strata[known], count)
    else:
        side = _group_folds(rng, groups, labeled, strata, count)
    units = rows if groups is None else groups
    if times is not None:
        # The later half of the labels, in thirds. Equal times stay on one side.
        order = np.sort(times[known])
        edges = np.append(order[(np.arange(count) + count) * len(known) // (2 * count)], np.inf)
        if groups is None:
            units = np.searchsorted(order, times) // max(1, round(len(known) ** (1 / 3)))
    folds = []
    for index in range(count):
        test, train = labeled & (side == index), side != index
        if times is not None:
            later = labeled & (times >= edges[index]) & (times < edges[index + 1])
            test, train = (later, rows >= 0) if groups is None else (test & later, train)
            train = train & (times < edges[index])
        chosen = rng.permutation(np.flatnonzero(test))[:_TEST_ROWS]
        if len(chosen) and np.any(train & labeled):
            folds.append(Fold(chosen, np.flatnonzero(train), units[chosen]))
    if not folds:
        raise ValueError(
            "No labeled rows come after others. The time column needs several distinct values."
        )
    return folds


def _group_folds(
    rng: np.random.Generator,
    groups: np.ndarray,
    labeled: np.ndarray,
    strata: np.ndarray,
    folds: int,
) -> np.ndarray:
    """Each row's fold; -1 for a group with no label. A group's stratum is its first label's."""
    names, first = np.unique(groups[labeled], return_index=True)
    if len(names) < _LEAST_GROUPS:
        raise ValueError(
            f"The labeled rows fall in {len(names)} group(s), and a comparison needs "
            f"{_LEAST_GROUPS}. Label rows of more groups."
        )
    fold = np.full(groups.max() + 1, -1)
    fold[names] = _stratified_folds(rng, strata[labeled][first], folds)
    return fold[groups]


def _stratified_folds(rng: np.random.Generator, strata: np.ndarray, folds: int) -> np.ndarray:
    """Each row's fold, with every stratum spread evenly."""
    fold = np.empty(len(strata), int)
    fold[np.lexsort((rng.random(len(strata)), strata))] = np.arange(len(strata)) % folds
    return fold


def stratified_order(rng: np.random.Generator, strata: np.ndarray) -> np.ndarray:
    """A random order whose prefixes hold the strata in proportion, one of each coming first."""
    order = np.lexsort((rng.random(len(strata)), strata))
    _, starts, group, sizes = np.unique(strata[order], True, True, True)
    rank = np.arange(len(strata)) - starts[group]
    place = (rank + rng.random(len(sizes))[group]) / sizes[group]
    return order[np.argsort(np.where(rank == 0, place - 1, place))]


def choose_budgets(asked: Sequence[int] | None, classes: int, available: int) -> list[int]:
    """The numbers of labels to try: each has room for every class, and can be drawn."""
    least = max(classes, _LEAST_BUDGET)
    if available < least:
        raise ValueError(f"Only {available} labels are left to train on, and {least} are needed.")
    if asked is None:
        budgets = [budget for budget in DEFAULT_BUDGETS if least <= budget <= available]
        top = min(available, max(DEFAULT_BUDGETS[-1], 4 * classes))
        if not budgets or top >= 1.3 * budgets[-1]:
            budgets.append(top)
        return budgets if len(budgets) > 1 else sorted({max(least, top // 2), *budgets})
    check_count("The number of budgets", len(asked))
    for budget in asked:
        check_count("Each budget", budget)
        if not least <= budget <= min(available, MOST_BUDGET):
            raise ValueError(
                f"A budget of {budget} labels is out of range. Here budgets run from {least} to "
                f"{min(available, MOST_BUDGET)}: every class needs a label, some labels are "
                f"held out to test on, and {MOST_BUDGET} is the limit."
            )
    return sorted({int(budget) for budget in asked})

"""Which labeled rows test, and which are drawn to train on."""

from collections.abc import Sequence

import numpy as np

from jaxpretrain.core.checks import check_count

DEFAULT_BUDGETS = (10, 20, 50, 100, 200)
MOST_BUDGET = 2000
_LEAST_BUDGET = 3


def deal_folds(rng: np.random.Generator, strata: np.ndarray, folds: int) -> np.ndarray:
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

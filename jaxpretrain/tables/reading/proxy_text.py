"""A file's column of cheap guesses, spelt as the target's labels are."""

from collections.abc import Sequence

import pandas as pd

from jaxpretrain.tables.columns.cells import some
from jaxpretrain.tables.columns.target_array import holds_amounts
from jaxpretrain.tables.reading.table import Table
from jaxpretrain.tables.reading.target_text import label_words


def read_proxy(
    table: Table, name: str, target: str, classes: list[str] | None, marks: Sequence[str]
) -> pd.Series:
    """Numbers, or else text in which each of the `classes` is spelt as its number."""
    if (name := table.require(name, "--proxy")) == target:
        raise ValueError("--proxy names the target. Name the column that holds the guesses.")
    own, words = label_words(table, name, marks)
    keys = table.keys(words)
    numbers = {
        key: str(at) for at, key in enumerate(table.keys(pd.Series(classes or [], dtype="string")))
    }
    named = keys.isin(numbers)
    if keys.nunique() < 2:
        raise ValueError(f"--proxy: column {name!r} has fewer than two different values.")
    table.notes.append(
        f"Column {name!r} is a proxy: {keys.count():,} of {len(keys):,} rows have a guess, and the "
        "labels decide how far to trust it."
    )
    as_words = name in table.listed(table.options.categorical, "--categorical")
    share = None if classes is None else named.sum() / keys.count()
    if not as_words and (share or 0) < 1:
        # Among classes, a word beside numbers is one more category, and no error.
        values = own.numbers(name) if classes is None else own.parse(words)
        amounts = pd.Series(values, words.index, float, name)
        numeric = amounts.count() == keys.count() or (classes is None and amounts.count())
        if numeric and holds_amounts(amounts, share):
            return amounts
    if classes and len(others := words[words.notna() & ~named].value_counts()):
        table.notes.append(
            f"{name!r} holds other guesses: no row is labeled {some(list(others.index))}. "
            "The model cannot predict such a class until a row has that label, spelt alike."
        )
    return keys.map(numbers).astype("string").fillna("other " + keys).astype(object).rename(name)

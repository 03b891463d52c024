"""One seed's division of a data set's rows into test, validation and training rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxpretrain.core.types import Key

Numbers = Int[Array, " rows"]


class Split(NamedTuple):
    """Row numbers. With groups the first two vary in length, and are filled up with -1.

    Attributes:
        training: the n labeled rows are its first, and the m unlabeled rows its last. So each set
            holds every smaller one.
    """

    test: Int[Array, " test"]
    validation: Int[Array, " validation"]
    training: Int[Array, " training"]


class Side(NamedTuple):
    """How many rows the test or the validation side should have, and can have in any seed."""

    wanted: int
    least: int
    most: int

    @classmethod
    def of(cls, wanted: int, group_sizes: np.ndarray | None) -> "Side":
        if group_sizes is None or not wanted:
            return cls(wanted, wanted, wanted)
        # A side ends at the nearest end of a group, and holds at least one group.
        sizes = np.sort(group_sizes)
        rising, falling, slack = np.cumsum(sizes), np.cumsum(sizes[::-1]), sizes[-1] // 2
        least, most = max(sizes[0], wanted - slack), max(sizes[-1], wanted + slack)
        fewest, last = np.searchsorted(falling, least), np.searchsorted(rising, most, "right") - 1
        least = max(least, rising[min(fewest, len(sizes) - 1)])
        return cls(wanted, int(least), int(min(most, falling[last])))


def split_rows(
    key: Key,
    rows: int,
    sides: tuple[Side, Side],
    classes: Numbers | None,
    groups: Numbers | None,
) -> Split:
    """`classes` and `groups` number those of each row from 0. `sides` are test and validation."""
    first, second, third = jax.random.split(key, 3)
    if groups is None:
        # A random offset gives a rare class its fair chance of being tested.
        order = _stratified(first, rows, classes, jax.random.uniform(second, (rows,)))
        counts = [side.wanted for side in sides]
    else:
        order, counts = _by_group(first, groups, sides)
    test, validation = (
        jnp.where(jnp.arange(side.most) < count, jnp.roll(order, -start)[: side.most], -1)
        for side, count, start in zip(sides, counts, (0, counts[0]), strict=True)
    )
    spare = rows - sum(side.most for side in sides)
    # Where groups leave more rows than every seed is sure to have, a random part of them is used.
    held = jnp.arange(rows) < sum(counts)
    fourth, fifth = jax.random.split(third)
    pool = order[jnp.argsort(jax.random.uniform(fourth, (rows,)) + held)[:spare]]
    training = _stratified(fifth, spare, None if classes is None else classes[pool], 0.5)
    return Split(test, validation, pool[training])


def _stratified(key: Key, rows: int, classes: Numbers | None, offsets: Array | float) -> Numbers:
    """A random order in which every first part has the classes in proportion.

    The k-th of a class's c rows comes at the share (k + offset) / c. An offset of 1/2 is Webster's
    method of apportionment, and a uniform one is systematic sampling.
    """
    order = jax.random.permutation(key, rows)
    if classes is None:
        return order
    own = classes[order]
    by_class = jnp.argsort(own)
    ranks = jnp.zeros(rows, int).at[by_class].set(jnp.arange(rows))
    starts, ends = (jnp.searchsorted(own[by_class], own, side) for side in ("left", "right"))
    offset = offsets[starts] if isinstance(offsets, jax.Array) else offsets
    return order[jnp.argsort((ranks - starts + offset) / (ends - starts))]


def _by_group(key: Key, groups: Numbers, sides: tuple[Side, Side]) -> tuple[Numbers, list]:
    """The rows group by group, in a random order of groups, and how many each side takes."""
    places = jax.random.permutation(key, len(groups))[groups]
    order = jnp.argsort(places)
    starts, ends = (
        jnp.searchsorted(places[order], places[order], end) for end in ("left", "right")
    )
    taken, counts = jnp.zeros((), int), []
    for side in sides:
        inside = (starts >= taken) & (
            (starts == taken) | (starts + ends < 2 * (taken + side.wanted))
        )
        counts.append(jnp.sum(inside) * (side.wanted > 0))
        taken += counts[-1]
    return order, counts

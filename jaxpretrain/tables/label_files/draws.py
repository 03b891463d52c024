"""Random draws of rows: how one is made and recorded, and what it still says of a changed table.

A draw puts the rows in the order of a hash of their keys, and takes the first. The order can be
found again later, so a row that was passed over is known, even if it was deleted from the file.
"""

import hashlib
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from jaxpretrain.tables.label_files.row_keys import Keys, scrambled

Mask = Bool[np.ndarray, " rows"]
Positions = Int[np.ndarray, " some"]

_RECORD = re.compile(
    r"^no\. (?P<place>\d+) of \d+ in draw (?P<draw>[0-9a-f]{8}): row (?P<position>\d+) among rows "
    r"(?P<ranges>\d+-\d+(?: and \d+-\d+)*) of (?P<rows>\d+) \(past (?P<held>\d+)\)$"
)
# Up to this share of a table may be new rows that cannot be located. They count as skipped.
_MOST_UNLOCATED = 0.02
# How seldom a draw from the whole table may be mistaken for one from a part of it.
_FALSE_ALARMS = 1e-4


def draw_rows(
    keys: Keys, among: Mask, held: Mask, barred: Mask, count: int, seed: str
) -> tuple[Positions, list[str]]:
    """A simple random sample of the rows `among`, and the record of each for its label file.

    Args:
        held: rows that are in a random sample already, and so are passed over with no harm.
        barred: other rows that must not be drawn.
    """
    name = hashlib.sha256(f"{seed} {len(keys)} {held.sum()}".encode()).hexdigest()[:8]
    order = np.flatnonzero(among)[np.argsort(_priorities(keys[among], name))]
    free = np.flatnonzero(~(held | barred)[order])
    if count > len(free):
        raise ValueError(
            f"--count {count:,} is too many: {len(free):,} of the rows to draw from are unlabeled "
            "and in no label file."
        )
    rows, passed = order[free[:count]], np.cumsum(held[order])[free[:count]]
    edges = np.flatnonzero(np.diff(among, prepend=False, append=False)).reshape(-1, 2)
    ranges = " and ".join(f"{start + 1}-{stop}" for start, stop in edges)
    return rows, [
        f"no. {place} of {count} in draw {name}: row {row + 1} among rows {ranges} of {len(keys)} "
        f"(past {past})"
        for place, (row, past) in enumerate(zip(rows, passed, strict=True), 1)
    ]


def _priorities(keys: Keys, name: str) -> Keys:
    return scrambled(keys ^ np.uint64(int(name, 16)))


def read_records(cells: pd.Series) -> pd.DataFrame:
    """The fields of each record, and NA for a cell that holds none."""
    fields = cells.astype("string").fillna("").str.lower().str.extract(_RECORD)
    return fields.astype(dict.fromkeys(["place", "position", "rows", "held"], "Float64"))


class Sampling(NamedTuple):
    """How a table's labels were chosen.

    Attributes:
        strata: a number for each row, shared by the rows that were open to the same draws.
        suggested: the rows that were not drawn at random, labeled or not.
        skipped: the rows that were drawn and passed over.
        stand_ins: those of them that only stand for deleted rows, which cannot be identified.
        outdated: the files whose draws say nothing of the table as it now is.
    """

    strata: Int[np.ndarray, " rows"]
    suggested: Mask
    skipped: Mask
    stand_ins: Mask
    outdated: list[str]


def sampling_of(listed: pd.DataFrame, keys_by_file: dict[str, Keys], labeled: Mask) -> Sampling:
    """From the rows of all label files, as `LabelFiles.read` gives them."""
    listed = listed.assign(draw=listed["draw"].fillna("in " + listed["source"]))
    frames, outdated = dict[str, Mask](), dict[str, None]()
    for name, rows in listed[listed["random"] & (listed["row"] >= 0)].groupby("draw"):
        frame = _open_rows(rows, len(labeled))
        if frame is None:
            listed.loc[listed["draw"] == name, "random"] = False
            outdated |= dict.fromkeys(rows["source"])
        elif (rows["marked"] | labeled[rows["row"]]).any():
            frames[name] = frame

    def mask(rows: pd.DataFrame) -> Mask:
        return np.isin(np.arange(len(labeled)), rows["row"])

    # The file that holds a row's label decides, since only there did the draw lead to a label.
    filled = listed["label"].notna()
    deciding = listed[filled | ~listed["row"].isin(listed["row"][filled])]
    suggested = mask(deciding) & ~mask(deciding[deciding["random"]])
    known, skipped = labeled | mask(listed), np.zeros(len(labeled), bool)
    strata, stand_ins = np.zeros(len(labeled), int), np.zeros(len(labeled), bool)
    for name, frame in frames.items():
        rows = listed[listed["random"] & (listed["draw"] == name)]
        keys = keys_by_file[rows["source"].iloc[0]]
        passed = _passed_over(rows, frame, keys, labeled, known, known & ~suggested)
        skipped[passed] = True
        stand_ins[passed] = ~known[passed] & (not _keeps_its_keys(rows))
        strata = np.unique(2 * strata + ~frame, return_inverse=True)[1]
    return Sampling(strata, suggested, skipped & ~labeled, stand_ins, list(outdated))


def _keeps_its_keys(drawn: pd.DataFrame) -> bool:
    """It does not if the table's cells have been respelt, or a column has been removed."""
    return bool(2 * drawn["by_key"].sum() > (drawn["row"] >= 0).sum())


def _open_rows(drawn: pd.DataFrame, rows: int) -> Mask | None:
    """Which of today's rows the draw was made from, going by how far its own have moved."""
    if drawn["position"].isna().any():
        return _spanned_rows(drawn, rows)
    drawn = drawn.sort_values("position").drop_duplicates("position")
    then, now = drawn["position"].to_numpy(int) - 1, drawn["row"].to_numpy(int)
    ranges = np.array(re.findall(r"(\d+)-(\d+)", drawn["ranges"].iloc[0]), int) - [1, 0]
    size, moves = int(drawn["rows"].iloc[0]), now - then
    if np.any(np.diff(now) < 0):
        whole = ranges.tolist() == [[0, size]] and rows - size <= _MOST_UNLOCATED * rows
        # Without the keys, nothing would show that some rows have been exchanged for new ones.
        return np.ones(rows, bool) if whole and _keeps_its_keys(drawn) else None
    frame, unlocated = np.zeros(rows, bool), 0
    for start, stop in ranges:
        own = moves[(start <= then) & (then < stop)]
        own = own if len(own) else moves[[min(np.searchsorted(then, start), len(then) - 1)]]
        frame[max(start + own[0], 0) : max(stop + own[-1], 0)] = True
        unlocated += np.diff(own).clip(0).sum()
    return frame if unlocated <= _MOST_UNLOCATED * rows else None


def _spanned_rows(drawn: pd.DataFrame, rows: int) -> Mask:
    """With no record of the draw: all rows, less an end that no draw would have missed."""
    frame, now = np.ones(rows, bool), drawn["row"].to_numpy(int)
    if drawn["has_lines"].all():
        frame[now.max() + 1 :] = ((now.max() + 1) / rows) ** len(now) > _FALSE_ALARMS
        frame[: now.min()] = (1 - now.min() / rows) ** len(now) > _FALSE_ALARMS
    return frame


def _passed_over(
    drawn: pd.DataFrame, frame: Mask, keys: Keys, labeled: Mask, known: Mask, held: Mask
) -> Positions:
    """The rows that come before the last one that was answered or marked, labeled or not.

    Args:
        known: the rows that have a label or are in some label file.
        held: those of them that are in a random sample.
    """
    recorded = drawn["place"].notna().all()
    place = drawn["place"].to_numpy(int) if recorded else np.arange(1, len(drawn) + 1)
    row = drawn["row"].to_numpy(int)
    reached = (row >= 0) & (drawn["marked"].to_numpy(bool) | labeled[row])
    last = np.argmax(place * reached)
    in_file = row[(row >= 0) & (place <= place[last])]
    if not recorded:
        return in_file
    priority = _priorities(keys, drawn["draw"].iloc[0])
    order = np.flatnonzero(frame)[np.argsort(priority[frame])]
    keyed = reached & drawn["by_key"].to_numpy(bool)
    if not (_keeps_its_keys(drawn) and keyed.any()):
        # The order is lost with the keys. Other rows stand in for the deleted.
        deleted = place[last] - len(np.unique(place[place <= place[last]]))
        return np.r_[in_file, order[~known[order]][:deleted]]
    last = np.argmax(place * keyed)
    others = order[(priority[order] < priority[row[last]]) & ~np.isin(order, row)]
    # Some were held by a random sample whose file is not among those given.
    excused = max(int(drawn["held"].iloc[last]) - held[others].sum(), 0)
    return np.r_[in_file, others[~known[others]][excused:]]

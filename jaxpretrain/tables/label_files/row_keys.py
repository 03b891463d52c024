"""A key for each row of a table: a hash of its cells, which follows the row wherever it moves."""

import hashlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import UInt64

Keys = UInt64[np.ndarray, " rows"]

# The label files' format version. It also keeps a spreadsheet from taking a key for a number.
_PREFIX, FORMAT_VERSION = "v", 2
_CELLS_AT_ONCE = 2**20


def row_keys(cells: pd.DataFrame) -> Keys:
    """Identical rows are told apart by which comes first."""
    hashes = row_hashes(cells)
    earlier_twins = pd.Series(hashes).groupby(hashes).cumcount().to_numpy(np.uint64)
    return scrambled(hashes + earlier_twins)


def row_hashes(cells: pd.DataFrame) -> Keys:
    """The columns' order does not count."""
    cells = cells[sorted(cells.columns)]
    digests, step = list[bytes](), max(1, _CELLS_AT_ONCE // max(cells.shape[1], 1))
    for start in range(0, len(cells), step):
        part = cells.iloc[start : start + step].astype("string").fillna("")
        columns = [pa.array(column, pa.string()) for _, column in part.items()]
        rows = pc.binary_join_element_wise(pa.array([""] * len(part)), *columns, "\x1f")
        digests += [hashlib.sha256(row).digest()[:8] for row in rows.cast("binary").to_pylist()]
    return np.frombuffer(b"".join(digests), ">u8").astype(np.uint64)


def scrambled(values: Keys) -> Keys:
    """The output function of SplitMix64 (Steele et al., 2014): one to one, and as if at random."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))


def spell_keys(keys: Keys) -> list[str]:
    return [f"{_PREFIX}{FORMAT_VERSION}-{key:016x}" for key in keys.tolist()]


def read_keys(cells: pd.Series) -> Keys:
    """Zero where a cell holds no key."""
    parts = cells.astype("string").str.lower().str.extract(rf"^{_PREFIX}(\d+)-([0-9a-f]{{16}})$")
    if (parts[0].fillna("0").astype(int) > FORMAT_VERSION).any():
        raise ValueError("It has a newer format. Upgrade jaxpretrain.")
    return np.array([int(digits, 16) for digits in parts[1].fillna("0")], np.uint64)

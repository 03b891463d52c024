"""Finding the table among rows of text: its header, and the rows that do not belong to it."""

import collections
import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Int

from jaxpretrain.tables.reading.grids import Row, batch_rows, check_size

_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
_BLOCK_CELLS = 2**19
_NUMBER_LIKE = re.compile(r"\W{0,3}\d[\d\W]*(?:[eE][+-]?\d+)?")
_UNIT = re.compile(r"[(\[].*[)\]]|[^\d\s]{1,8}[23]?")


@dataclasses.dataclass(frozen=True)
class _Block:
    """Rows of any lengths, stored end to end, so that one long row does not widen the others."""

    lines: Int[np.ndarray, " rows"]
    starts: Int[np.ndarray, " rows"]
    lengths: Int[np.ndarray, " rows"]
    last_filled: Int[np.ndarray, " rows"]
    cells: pa.Array

    @classmethod
    def of(cls, lines: list[int], lengths: list[int], cells: list[str]) -> "_Block":
        """Trim the cells, and leave out the rows that are then empty."""
        texts = pc.utf8_trim_whitespace(pa.array([*cells, ""], pa.large_string()))
        starts = np.cumsum(lengths) - lengths
        places = np.where(_filled(texts), np.arange(len(texts)), -1)
        last_filled = np.maximum.reduceat(places, starts) - starts
        block = cls(np.array(lines), starts, np.array(lengths), last_filled, texts)
        return block[last_filled >= 0]

    def __getitem__(self, rows: slice | Bool[np.ndarray, " rows"]) -> "_Block":
        fields = self.lines, self.starts, self.lengths, self.last_filled
        lines, starts, lengths, last_filled = (field[rows] for field in fields)
        return _Block(lines, starts, lengths, last_filled, self.cells)

    def __len__(self) -> int:
        return len(self.lines)

    def row(self, index: int | np.integer) -> list[str]:
        return self.cells.slice(self.starts[index], self.lengths[index]).to_pylist()

    def column(self, index: int) -> pa.Array:
        """A row that is too short gives the empty cell that `of` put last."""
        places = np.where(index < self.lengths, self.starts + index, len(self.cells) - 1)
        return self.cells.take(places)

    def columns(self, width: int) -> list[pa.Array]:
        """The first columns of rows that are all long enough."""
        cells = self.cells.take((self.starts + np.arange(width)[:, None]).ravel())
        return [cells.slice(index * len(self), len(self)) for index in range(width)]


def frames_under_header(
    rows: Iterable[Row], notes: list[str], most_rows: int | None = None
) -> Iterator[pd.DataFrame]:
    """The table's cells as text, indexed by line: in one frame, or in frames of `most_rows`.

    Titles, empty rows and empty columns with no name are dropped. The first row left is the header.
    """
    blocks = _blocks(rows)
    if (first := next(blocks, None)) is None:
        raise ValueError("The table is empty.")
    header, body = _find_header(first, notes)
    size = most_rows and batch_rows(most_rows, len(header))
    kept: list[int] | None = None
    for cells in _batches(_checked(itertools.chain([body], blocks), header), size):
        used = [i for i, name in enumerate(header) if name or _filled(cells[i + 1]).any()]
        kept = used if kept is None else kept
        if late := set(used) - set(kept):
            raise ValueError(f"Column {min(late) + 1} has cells and no name. Give it a name.")
        columns = {i: pd.arrays.ArrowStringArray(cells[i + 1]) for i in kept}
        frame = pd.DataFrame(columns, cells["line"].to_numpy(), copy=False)
        frame.columns = [header[i] or f"unnamed {number}" for number, i in enumerate(kept, 1)]
        yield frame


def _filled(texts: pa.Array | pa.ChunkedArray) -> Bool[np.ndarray, " cells"]:
    return np.asarray(pc.binary_length(texts)) > 0


def _blocks(rows: Iterable[Row]) -> Iterator[_Block]:
    rows = iter(rows)
    while True:
        lines, lengths, cells = list[int](), list[int](), list[str]()
        for line, row in rows:
            lines.append(line)
            lengths.append(len(row))
            cells += row
            if len(cells) >= _BLOCK_CELLS:
                break
        if not lines:
            return
        if block := _Block.of(lines, lengths, cells):
            yield block


def _find_header(block: _Block, notes: list[str]) -> tuple[list[str], _Block]:
    """The names, as many as most rows have cells, and the rows below them."""
    lengths = np.minimum(block.lengths, block.last_filled.max() + 1)
    tally = np.bincount(lengths)
    width = int(np.flatnonzero(tally == tally.max())[-1])
    check_size(1, width)
    columns = block[lengths >= width].columns(width)
    used = [index for index, column in enumerate(columns) if _filled(column).any()]
    top = next((i for i in range(len(block)) if not _is_title(block.row(i), used)), 0)
    if top:
        notes.append(f"Skipped {top} title line(s) above the header on line {block.lines[top]}.")
    header, body = block.row(top), block[top + 1 :]
    if len(header) == width - 1 and not _uneven(body, width).any():
        raise ValueError(
            f"The header has {width - 1} names and every row {width} cells. Add the missing name. "
            "If the first cells are R's row names, write the table with row.names=FALSE."
        )
    _refuse_uneven_rows(block[top : top + 1], width)
    if _starts_with_units(body):
        notes.append(f"Skipped line {body.lines[0]}, a row of units below the header.")
        body = body[1:]
    return [unicodedata.normalize("NFC", name) for name in header[:width]], body


def _is_title(row: list[str], used: list[int]) -> bool:
    """A title fills at most half of a row, or is marked as a remark and does not fill it."""
    filled = [cell for cell in row if cell]
    if len(used) == 2 and len(row) > used[1] and not row[used[0]]:
        return False  # the header over a data frame's index and one column
    remark = filled[0].startswith("# ") or filled[0].endswith(":")
    return len(filled) <= len(used) / 2 or (remark and len(filled) < len(used))


def _starts_with_units(body: _Block) -> bool:
    """Whether the first row has only short words, above columns of numbers: it holds no data."""
    if len(body) < 4:
        return False
    filled = {index: cell for index, cell in enumerate(body.row(0)) if cell}
    if len(set(filled.values())) < 2 or not all(map(_UNIT.fullmatch, filled.values())):
        return False
    below = ([cell for cell in body[1:50].column(i).to_pylist() if cell] for i in filled)
    return not any(map(_NUMBER_LIKE.fullmatch, filled.values())) and all(
        len(cells) > 2 and all(map(_NUMBER_LIKE.fullmatch, cells)) for cells in below
    )


def _checked(blocks: Iterable[_Block], header: list[str]) -> Iterator[pa.Table]:
    """Each block as a table of its line numbers and then its cells."""
    first = next(index for index, name in enumerate(header) if name)
    totals, rows, last = collections.Counter[str](), 0, None
    for block in filter(None, blocks):
        leading = pc.utf8_lower(block.column(first))
        _refuse_second_table(block, header, pc.equal(leading, header[first].lower()))
        _refuse_uneven_rows(block, len(header))
        words = pc.utf8_rtrim(leading, ":")
        totals.update(words.filter(pc.is_in(words, pa.array(_TOTALS))).to_pylist())
        rows, last = rows + len(block), block[-1:]
        names = ["line", *map(str, range(len(header)))]
        yield pa.table([block.lines, *block.columns(len(header))], names)
    if last is not None and rows > 1:
        cells = last.row(0)
        word = next(filter(None, cells))
        key = word.lower().rstrip(":")
        # Where other rows start with the same word, it is a category.
        if key in _TOTALS and any(cells[: first + 1]) and totals[key] <= 1:
            raise ValueError(
                f"The last row is a {word!r}, not data. Pass --skip-lines {last.lines[0]}."
            )


def _batches(tables: Iterable[pa.Table], rows: int | None) -> Iterator[pa.Table]:
    held, count = list[pa.Table](), 0
    for table in tables:
        held.append(table)
        count += len(table)
        if rows is None:
            check_size(count, table.num_columns - 1)
        while rows is not None and count >= rows:
            joined = pa.concat_tables(held)
            yield joined.slice(0, rows)
            held, count = [joined.slice(rows)], count - rows
    if count:
        yield pa.concat_tables(held)


def _refuse_second_table(block: _Block, header: list[str], suspects: pa.Array) -> None:
    names = [name.lower() for name in header if name]
    for place in np.flatnonzero(suspects) if len(names) > 1 else ():
        if [cell.lower() for cell in block.row(place) if cell] == names:
            line = block.lines[place]
            titled = place and sum(map(bool, block.row(place - 1))) == 1
            lines = f"{block.lines[place - 1]}-{line}" if titled else line
            raise ValueError(
                f"Line {line} repeats the header, so a second table starts there. Save each table "
                f"in its own file, or join them with --skip-lines {lines}."
            )


def _uneven(block: _Block, width: int) -> Bool[np.ndarray, " rows"]:
    return (block.lengths < width) | (block.last_filled >= width)


def _refuse_uneven_rows(block: _Block, width: int) -> None:
    if (uneven := _uneven(block, width)).any():
        place = int(uneven.argmax())
        line, cells = block.lines[place], block.row(place)
        raise ValueError(
            f"Line {line} has {len(cells)} cell(s), and most rows have {width}: "
            f"{', '.join(cells)[:60]!r}. Mend it, or leave it out with --skip-lines {line}. If the "
            "separator is wrong or is also the decimal point, see --sep and --decimal."
        )

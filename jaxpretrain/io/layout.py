"""Finding the table in a grid of text: its header, and rows that do not belong."""

import numpy as np
import pandas as pd

_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")


def under_header(grid: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Drop empty rows, empty columns and titles, and name the columns by the first row left."""
    present = grid.notna().to_numpy()
    grid = grid.apply(lambda column: column.astype("string").str.strip()).fillna("")
    filled = (grid != "").to_numpy(bool)
    rows, columns = filled.any(axis=1), filled.any(axis=0)
    if not rows.any():
        raise ValueError("The table is empty.")
    grid = grid.loc[rows, columns]
    filled, lengths = filled[rows][:, columns], present[rows][:, columns].sum(axis=1)
    tally = np.bincount(lengths)
    width = int(np.flatnonzero(tally == tally.max())[-1])

    # A title fills at most half of a row. With two columns, so may a header over an index.
    counts = filled.sum(axis=1)
    title = (counts <= width / 2) & ((width > 2) | (lengths < width))
    top = int(np.argmin(title))
    if top:
        notes.append(f"Skipped {top} title line(s) above the header on line {grid.index[top]}.")
    grid, counts, lengths = grid.iloc[top:], counts[top:], lengths[top:]
    _refuse_second_table(grid, counts)
    _refuse_uneven_rows(grid, (lengths < width) | filled[top:, width:].any(axis=1), lengths, width)

    grid = grid.loc[:, filled[top:].any(axis=0)]
    header, body = grid.iloc[0].str.normalize("NFC"), grid.iloc[1:]
    first = body.iloc[:, 0].str.lower().str.rstrip(":")
    if len(body) > 1 and first.iloc[-1] in _TOTALS and (first == first.iloc[-1]).sum() == 1:
        raise ValueError(
            f"The last row is a {body.iat[-1, 0]!r}, not data. Pass --skip-lines {body.index[-1]}."
        )
    return body.set_axis([name or f"unnamed {i}" for i, name in enumerate(header, 1)], axis=1)


def _refuse_second_table(grid: pd.DataFrame, counts: np.ndarray) -> None:
    header = grid.iloc[0].str.lower().tolist()
    named = [index for index, name in enumerate(header) if name]
    for place in np.flatnonzero(grid.iloc[:, named[0]].str.lower() == header[named[0]])[1:]:
        if len(named) > 1 and grid.iloc[place].str.lower().tolist() == header:
            line = grid.index[place]
            lines = f"{grid.index[place - 1]}-{line}" if counts[place - 1] == 1 else line
            raise ValueError(
                f"Line {line} repeats the header, so a second table starts there. Save each table "
                f"in its own file, or join them with --skip-lines {lines}."
            )


def _refuse_uneven_rows(
    grid: pd.DataFrame, uneven: np.ndarray, lengths: np.ndarray, width: int
) -> None:
    if width < 2 and grid.iloc[:, 0].str.contains(r"[,;\t| ]").mean() > 0.5:
        raise ValueError("Each row was read as one cell. Name the separator with --sep.")
    if lengths[0] == width - 1 and not uneven[1:].any():
        raise ValueError(
            f"The header has {width - 1} names and every row {width} cells. Add the missing name. "
            "If the first cells are R's row names, write the table with row.names=FALSE."
        )
    if uneven.any():
        place = int(uneven.argmax())
        line, start = grid.index[place], ", ".join(grid.iloc[place, : lengths[place]])[:60]
        raise ValueError(
            f"Line {line} has {lengths[place]} cell(s), and most rows have {width}: {start!r}. "
            f"Mend it, or leave it out with --skip-lines {line}. If the separator is wrong or is "
            "also the decimal point, see --sep and --decimal."
        )

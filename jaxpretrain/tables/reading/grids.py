"""What the readers of all file formats share: the options, the size limits and rows of cells."""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TypeAlias

MOST_BYTES = 2**30
MOST_CELLS = 100_000_000
MOST_COLUMNS = 10_000
# A compressed file may unpack to this many times its size, or to `_ALWAYS_UNPACKED` bytes.
MOST_EXPANSION = 200
_ALWAYS_UNPACKED = 2**26
_BATCH_CELLS = 2**20

# The number of a row's first line, and the row's cells.
Row: TypeAlias = tuple[int, list[str]]


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """The command line's flags for reading a table.

    Attributes:
        sep: the separator; by default the one of comma, semicolon, tab and | that fits the rows.
        decimal: "." or ","; by default the one that the numbers show. The other groups thousands.
        skip_rows: lines to skip at the top.
        skip_lines: numbers of other lines to skip, counted from 1.
        na: more spellings of a missing cell.
        drop: columns to leave out.
        categorical: columns to read as categories, whatever they hold.
        keep: columns to use though they look like identifiers.
        dates: "day-first", "month-first" or "year-first", for dates such as 01/02/03.
        sheet: a workbook's sheet, by name or by number from 1; by default the largest visible one.
        embed: pretrained encoders, each as MODEL for the free text, or as COLUMN=MODEL.

    >>> _ = open("t.csv", "w").write("id,size\\na,lost\\nb,2\\n")
    >>> jp.io.read_table("t.csv", jp.io.ReadOptions(na=["lost"])).numbers("size")
    array([nan,  2.])
    """

    sep: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    skip_rows: int = 0
    skip_lines: Collection[int] = ()
    na: Collection[str] = ()
    drop: Collection[str] = ()
    categorical: Collection[str] = ()
    keep: Collection[str] = ()
    dates: str | None = None
    sheet: str | None = None
    embed: Sequence[str] = ()

    def skips(self, line: int) -> bool:
        return line <= self.skip_rows or line in self.skip_lines

    def drops(self, name: str) -> bool:
        """Whether `drop` holds this very name, so that the column need not be unpacked."""
        return name in self.drop or name in ",".join(self.drop).split(",")


def embed_sources(flags: Sequence[str]) -> dict[str | None, str]:
    """The model for each column that `ReadOptions.embed` names. None stands for the free text."""
    pairs = (("", "", flag) if Path(flag).exists() else flag.rpartition("=") for flag in flags)
    return {name.strip() or None: source.strip() for name, _, source in pairs}


def batch_rows(rows: int, columns: int) -> int:
    """A wide table's batches have fewer rows than were asked for."""
    return max(1, min(rows, _BATCH_CELLS // max(columns, 1)))


def check_size(rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS or rows * columns > MOST_CELLS:
        raise ValueError(
            f"The table has {columns:,} columns and at least {rows:,} rows; the limit is "
            f"{MOST_COLUMNS:,} columns and {MOST_CELLS:,} cells. Pass a sample of the rows, or "
            "fewer columns."
        )


def check_bytes(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError(
            f"{path} holds {size:,} bytes; the limit is 1 GiB. Pass a sample of the rows."
        )


def most_unpacked(path: Path) -> int:
    """The bytes of text that a compressed file may unpack to."""
    return max(_ALWAYS_UNPACKED, MOST_EXPANSION * path.stat().st_size)


def check_expansion(path: Path, size: int, remedy: str) -> None:
    if size > (limit := most_unpacked(path)):
        raise ValueError(
            f"{path} unpacks to at least {size:,} bytes of text; the limit for a file of its size "
            f"is {limit:,} ({MOST_EXPANSION} times the size, or 64 MiB if that is more). {remedy}"
        )

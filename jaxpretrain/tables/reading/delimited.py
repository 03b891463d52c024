"""The rows of a CSV, TSV or other delimited file, as the standard library's `csv` parses them."""

import codecs
import collections
import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from jaxpretrain.tables.reading.grids import ReadOptions, Row

_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
# The comma comes last and so loses a tie, because names and numbers are full of commas.
_USUAL_SEPARATORS = ";\t|,"
_EXCEL_HINT = re.compile(r'(?i)"?sep=(.)"?(?:\1|[,; ])*\n?')
_CODE_FENCE = re.compile(r"```\w*\s*")
_DECIMAL_COMMA = re.compile(r"\s*[+-]?[\d.]+(?:,\d+)?\s*")
_SAMPLE_LINES = 500
_LONGEST_CELL = 2**24


class DelimitedFile:
    """A text file with the `csv` dialect that fits it. Iterating gives its rows, in flat memory."""

    def __init__(self, path: Path, options: ReadOptions, notes: list[str]) -> None:
        self.path, self.options = path, options
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
        self.separator = self._separator()
        self.dialect = self._dialect(notes)

    def __iter__(self) -> Iterator[Row]:
        return _rows(self._lines(), self.dialect)

    def _raw_lines(self) -> Iterator[str]:
        encoding = self.options.encoding
        try:
            # Excel starts its UTF-8 with a byte-order mark, which is no part of the first name.
            codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
            with self.path.open(encoding=codec) as file:
                yield from file
        except UnicodeError as error:
            raise ValueError(
                f"{self.path} is not text in the encoding {encoding} ({error}). Name its encoding, "
                "as in --encoding cp1252 or --encoding utf-16. Other formats: Parquet, xlsx, npz."
            ) from error
        except LookupError as error:
            raise ValueError(
                f"--encoding: {error}. Try utf-8, utf-16, cp1252 or latin-1."
            ) from error

    def _lines(self) -> Iterator[str]:
        """Skipped lines are left blank, so that the others keep their numbers."""
        lines = self._raw_lines()
        first = next(lines, "")
        fenced = _CODE_FENCE.fullmatch(first)
        lines = itertools.chain(["\n" if _EXCEL_HINT.fullmatch(first) else first], lines)
        if fenced:
            lines = ("\n" if _CODE_FENCE.fullmatch(line) else line for line in lines)
        if self.options.skip_rows or self.options.skip_lines:
            lines = ("\n" if self.options.skips(n) else line for n, line in enumerate(lines, 1))
        return lines

    def _separator(self) -> str:
        if given := self.options.sep:
            if len(separator := _NAMED_SEPARATORS.get(given, given)) > 1 or separator in '"\r\n':
                raise ValueError(f"--sep takes one character, tab or space, and not {given!r}.")
            return separator
        if hint := _EXCEL_HINT.fullmatch(next(self._raw_lines(), "")):
            return hint[1]
        sample = list(itertools.islice(filter(str.strip, self._lines()), _SAMPLE_LINES))
        if not sample:
            raise ValueError(f"{self.path} is empty.")
        if "," not in sample[0] and all(map(_DECIMAL_COMMA.fullmatch, sample[1:])):
            return ";"  # one column of numbers, whose commas separate nothing
        scores = {separator: _evenness(sample, separator) for separator in _USUAL_SEPARATORS}
        best = max(scores, key=scores.__getitem__)
        return best if scores[best][0] else ","

    def _dialect(self, notes: list[str]) -> type[csv.Dialect]:
        """RFC 4180's quoting if the whole file obeys it, or else the other kind that it obeys."""
        standard = _dialect(self.separator)
        if not any('"' in line for line in self._lines()):
            return standard
        as_typed = _dialect(self.separator, quoting=csv.QUOTE_NONE)
        fault, spanning = self._check_quotes(standard)
        if fault is None and (spanning is None or not _is_even(_rows(self._lines(), as_typed))):
            return standard
        if fault is None and self.separator != "\t":
            notes.append(
                f"A quoted cell that starts on line {spanning} holds lines that look like rows. If "
                "they are rows, remove the quotation marks around them."
            )
            return standard
        escaped = _dialect(self.separator, escapechar="\\")
        if fault is not None and self._check_quotes(escaped)[0] is None:
            return escaped
        if _is_even(_rows(self._lines(), as_typed)):
            notes.append(
                f"The quotation marks on line {fault or spanning} enclose no cell, so all "
                "quotation marks were read as text."
            )
            return as_typed
        raise ValueError(
            f"Line {fault} of {self.path} has an unclosed quote, text after a closing quote, or a "
            f'cell of over {_LONGEST_CELL:,} characters. Write "Hi" he said as """Hi"" he said", '
            f"or pass --skip-lines {fault}. If the separator is not {self.separator!r}, pass --sep."
        )

    def _check_quotes(self, dialect: type[csv.Dialect]) -> tuple[int | None, int | None]:
        """The first line that breaks the dialect's rules, and the first row of several lines."""
        # Strict parsing would also object to harmless spaces after a closing quote.
        padding = re.compile(rf'" +(?={re.escape(self.separator)}|$)')
        lines = (padding.sub('"', line) if '" ' in line else line for line in self._lines())
        reader = csv.reader(self._lines() if self.separator == " " else lines, dialect, strict=True)
        start, spanning = 1, None
        try:
            for _ in reader:
                if spanning is None and reader.line_num > start:
                    spanning = start
                start = reader.line_num + 1
        except csv.Error:
            return start, spanning
        return None, spanning


def _dialect(separator: str, **quoting: int | str) -> type[csv.Dialect]:
    settings = {"delimiter": separator, "skipinitialspace": True, **quoting}
    return type("Dialect", (csv.excel,), settings)


def _rows(lines: Iterable[str], dialect: type[csv.Dialect]) -> Iterator[Row]:
    reader, start = csv.reader(lines, dialect), 1
    try:
        for cells in reader:
            if cells:
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"Line {start}: {error}. Mend it or pass --skip-lines {start}.") from error


def _evenness(sample: list[str], separator: str) -> tuple[int, int]:
    """How many rows have the commonest number of cells above one; then, how few keep a quote."""
    lengths, quoted = collections.Counter[int](), 0
    with contextlib.suppress(csv.Error):
        for cells in csv.reader(sample, _dialect(separator)):
            lengths[len(cells)] += 1
            quoted += any('"' in cell for cell in cells)
    return max((count for length, count in lengths.items() if length > 1), default=0), -quoted


def _is_even(rows: Iterable[Row]) -> bool:
    """Whether, below any titles, an unquoted header is followed by rows of its own length."""
    filled = (cells for _, cells in rows if any(cells))
    top = list(itertools.islice(filled, _SAMPLE_LINES))
    width = collections.Counter(map(len, top)).most_common(1)[0][0]
    header, *body = itertools.dropwhile(lambda cells: len(cells) != width, top)
    return not any(name.startswith('"') for name in header) and all(
        len(cells) == width for cells in itertools.chain(body, filled)
    )

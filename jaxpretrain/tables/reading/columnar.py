"""Parquet and npz files, whose columns already have names and types."""

import contextlib
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from jaxpretrain.tables.columns.vectors import LEAST_COORDINATES
from jaxpretrain.tables.reading import grids
from jaxpretrain.tables.reading.grids import ReadOptions


def parquet_frames(
    path: Path, options: ReadOptions, rows: int | None, vectors: set[str]
) -> Iterator[pd.DataFrame]:
    """The table in one frame, or in frames of `rows`. Its size is checked before it is unpacked.

    A column x of lists of k numbers becomes x_0 to x_{k-1}. If k is large, `vectors` gains those.
    """
    with _naming(path), parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
        dropped = [name for name in file.schema_arrow.names if options.drops(name)]
        names = [name for name in file.schema_arrow.names if name not in dropped]
        _check_parquet(path, file.metadata, dropped, whole=rows is None)
        wanted, widths = names if dropped else None, _list_widths(file, names)
        for name, width in widths.items():
            vectors.update(f"{name}_{at}" for at in range(width) if width >= LEAST_COORDINATES)
        columns = len(names) + sum(widths.values())
        grids.check_size(1 if rows else file.metadata.num_rows, columns)
        start, rows = 1, rows and grids.batch_rows(rows, columns)
        for part in [file.read(wanted)] if rows is None else file.iter_batches(rows, None, wanted):
            frame = part.drop_columns(list(widths)).to_pandas()
            stored = (file.schema_arrow.pandas_metadata or {}).get("index_columns", ())
            for index in stored:
                # pandas stores a range as its ends, which fit no single batch.
                if isinstance(index, dict) and index["name"] is not None:
                    first = index["start"] + (start - 1) * index["step"]
                    values = first + index["step"] * np.arange(len(frame))
                    frame.index = pd.Index(values, name=index["name"])
            frame = frame.reset_index(drop=not any(frame.index.names))
            spread = [_spread(name, part[name], width, start) for name, width in widths.items()]
            frame = pd.concat([frame, *spread], axis=1) if spread else frame
            yield _numbered(frame.assign(**dict.fromkeys(dropped, np.nan)), start, options)
            start += len(frame)


def _list_widths(file: parquet.ParquetFile, names: list[str]) -> dict[str, int]:
    """The length of the first list in each column of lists of numbers."""
    widths, types = {}, pa.types
    for field in (field for field in file.schema_arrow if field.name in names):
        kind = field.type.value_type if types.is_dictionary(field.type) else field.type
        listed = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        if listed and (types.is_floating(kind.value_type) or types.is_integer(kind.value_type)):
            parts = (batch[0] for batch in file.iter_batches(1024, columns=[field.name]))
            lengths = (pc.max(pc.list_value_length(part)).as_py() for part in parts)
            widths[field.name] = next(filter(None, lengths), 1)
        elif types.is_nested(kind) or "binary" in str(kind):
            held = "bytes" if "binary" in str(kind) else f"values of the type {kind}"
            raise ValueError(
                f"column {field.name!r} holds {held}. A cell must be a number, a text, a date or a "
                f"list of numbers. Convert the column, or leave it out with --drop {field.name!r}"
            )
    return widths


def _spread(name: str, lists: pa.Array | pa.ChunkedArray, width: int, start: int) -> pd.DataFrame:
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
    if (uneven := (lengths != 0) & (lengths != width)).any():
        raise ValueError(
            f"column {name!r} holds a list of {lengths[uneven][0]} numbers in row "
            f"{start + uneven.argmax()}, and others of {width}. Give them one length, or leave the "
            f"column out with --drop {name!r}"
        )
    values = np.full((len(lengths), width), np.nan)
    values[lengths > 0] = np.asarray(pc.list_flatten(lists), float).reshape(-1, width)
    return pd.DataFrame(values).add_prefix(f"{name}_")


def _check_parquet(
    path: Path, metadata: parquet.FileMetaData, dropped: list[str], whole: bool
) -> None:
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    leaves = [
        (leaf, [group.column(index) for group in groups])
        for index, leaf in enumerate(metadata.schema)
        if leaf.path not in dropped and leaf.path.partition(".list.")[0] not in dropped
    ]
    grids.check_size(metadata.num_rows if whole else 1, len(leaves))
    if whole:  # a cell can hold a list of values
        grids.check_size(sum(chunk.num_values for _, chunks in leaves for chunk in chunks), 1)
    size = 0
    for leaf, chunks in leaves:
        for part in _text_sizes(path, leaf, chunks):
            size += part
            grids.check_expansion(path, size, f"Leave out a column with --drop, as {leaf.path!r}.")
            grids.check_bytes(path, size if whole else 0)


def _text_sizes(
    path: Path, leaf: parquet.ColumnSchema, chunks: list[parquet.ColumnChunkMetaData]
) -> Iterator[int]:
    """The bytes of a column's text, part by part, without ever unpacking much of it.

    The file's own figures count a repeated text once, so the repeats are counted from its
    dictionary encoding.
    """
    if leaf.physical_type == "FIXED_LEN_BYTE_ARRAY":
        yield leaf.length * sum(chunk.num_values for chunk in chunks)
    if leaf.physical_type != "BYTE_ARRAY":
        return
    yield (stored := sum(chunk.total_uncompressed_size for chunk in chunks))
    encodings = {encoding for chunk in chunks for encoding in chunk.encodings}
    if encodings & {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}:
        as_dictionary, rows = None, 64  # these cannot be read as a dictionary
    elif encodings & {"RLE_DICTIONARY", "PLAIN_DICTIONARY"}:
        as_dictionary, rows = [leaf.path], 2**16
    else:
        return
    with parquet.ParquetFile(path, read_dictionary=as_dictionary, pre_buffer=False) as file:
        yield -stored
        for batch in file.iter_batches(rows, columns=[leaf.path]):
            yield sum(map(_unpacked_bytes, batch.columns))


def _unpacked_bytes(array: pa.Array) -> int:
    if isinstance(array, pa.DictionaryArray):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if isinstance(array, pa.StructArray):
        return sum(map(_unpacked_bytes, array.flatten()))
    if isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        return _unpacked_bytes(array.values)
    return array.nbytes


def npz_frame(path: Path, options: ReadOptions) -> pd.DataFrame:
    """An array x of shape (rows, k) becomes the columns x_0 to x_{k-1}."""
    with zipfile.ZipFile(path) as members:
        grids.check_bytes(path, sum(member.file_size for member in members.infolist()))
    with _naming(path), np.load(path, allow_pickle=False) as archive:
        dropped = [name for name in archive if options.drops(name)]
        arrays = {name: archive[name] for name in archive if name not in dropped}
        lengths = {name: len(array) if array.ndim else 0 for name, array in arrays.items()}
        if len(set(lengths.values())) != 1:
            raise ValueError(f"the arrays differ in length: {lengths}. Leave some out with --drop")
    rows = max(lengths.values())
    grids.check_size(rows, sum(array.size for array in arrays.values()) // max(rows, 1))
    parts = [
        pd.DataFrame(array.reshape(rows, -1)).add_prefix(f"{name}_")
        if array.size > rows
        else pd.DataFrame(
            {name: array.ravel().astype(str) if array.dtype.kind == "S" else array.ravel()}
        )
        for name, array in arrays.items()
    ]
    return _numbered(pd.concat(parts, axis=1).assign(**dict.fromkeys(dropped, np.nan)), 1, options)


def _numbered(frame: pd.DataFrame, start: int, options: ReadOptions) -> pd.DataFrame:
    frame.index = pd.RangeIndex(start, start + len(frame))
    frame.columns = [str(name).strip() for name in frame.columns]
    if options.skip_rows or options.skip_lines:
        return frame[(frame.index > options.skip_rows) & ~frame.index.isin(options.skip_lines)]
    return frame


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, EOFError, MemoryError, pa.ArrowException) as error:
        if str(path) in str(error):
            raise ValueError(str(error)) from error
        raise ValueError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error

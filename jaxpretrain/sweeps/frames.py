"""A data frame that prints its notes."""

import html

import pandas as pd


class NotedFrame(pd.DataFrame):
    """Prints every column, and then `attrs["notes"]`. Whatever is computed from it is plain."""

    def __repr__(self) -> str:
        with pd.option_context("display.max_columns", None):
            return "\n".join([super().__repr__(), *self.attrs.get("notes", ())])

    def _repr_html_(self) -> str | None:
        notes = (f"<p>{html.escape(note)}</p>" for note in self.attrs.get("notes", ()))
        table = super()._repr_html_()
        return table and "".join([table, *notes])


def with_notes(table: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    if notes:
        table = NotedFrame(table)
        table.attrs["notes"] = notes
    return table

"""Label files of version 1, which lack the columns `draw` and `row key`."""

from collections.abc import Sequence


def upgrade_label_columns(
    columns: Sequence[str], of_table: Sequence[str], has_keys: bool
) -> list[str]:
    """Today's names for a file's columns. In version 1, `draw` and `row key` were the table's."""
    in_file = {name.casefold() for name in columns}
    copied = {"draw", "row key"} & {name.casefold() for name in of_table}
    copied = {name for name in copied if not has_keys and f"{name} (as given)" not in in_file}
    return [f"{name} (as given)" if name.casefold() in copied else name for name in columns]

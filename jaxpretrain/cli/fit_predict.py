"""`jaxpretrain fit` and `predict`."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxpretrain import io
from jaxpretrain.cli import outputs
from jaxpretrain.cli.common import start_jax
from jaxpretrain.cli.tables import FORMATS, ReadingFlags, Request, table_command
from jaxpretrain.storage.outputs import replacing

if TYPE_CHECKING:
    from jaxpretrain.tables.reading.dataset import Dataset

_BATCH_ROWS = 20_000
# The estimator knows a label by its line in the table, and not by the file that it came from.
_LABEL_ON_LINE = r"^(The label (?:\S+ )?)on line (\d+)"


@table_command()
def fit(
    request: Request,
    out: Annotated[Path, typer.Option(help="The model file to write.")],
    group: Annotated[
        str | None, typer.Option(help="A column, such as the subject, to hold out for the score.")
    ] = None,
) -> None:
    """Pretrain on every row, fit a head on the labeled ones, and save the model."""
    with request.writing([out], outputs.FIT):
        source = request.source(design=[group])
        print("Pretraining and fitting the head...", file=sys.stderr)
        data, seed = source.data, request.seed
        score = _score_by_group(data, source.column(group, "--group"), seed) if group else None
        model = io.TableModel.fit(data, seed)
        io.save_model(model, out)

    def where_typed(found: re.Match[str]) -> str:
        return found[1] + source.table.place(data.target, int(found[2]))

    summary = [re.sub(_LABEL_ON_LINE, where_typed, line) for line in model.summary(score)]
    print(*summary, f"Wrote {out}", sep="\n")


def _score_by_group(data: "Dataset", group: str, seed: int) -> str:
    from jaxpretrain.tables.labelling.cross_fitting import grouped_scores
    from jaxpretrain.tables.labelling.design import FOLDS, LEAST_LABELS
    from jaxpretrain.tables.partly_labeled import PartlyLabeled
    from jaxpretrain.tables.pipeline import Pipeline

    known = PartlyLabeled.read(data.frame, data.y, data.task)
    labels, groups = known.labeled.sum(), data.frame[group][known.labeled].nunique()
    start = f"Column {group!r} groups the rows, and is no feature."
    if groups < FOLDS or labels < LEAST_LABELS:
        return f"{start} A score needs {LEAST_LABELS} labels in {FOLDS} groups. Label more groups."
    pipeline = Pipeline(column_kinds=data.fitted_kinds, classes=known.classes)
    score, constant = grouped_scores(pipeline, known, group, seed)
    return (
        f"{start}\nCross-validated {'accuracy' if data.classes else 'R^2'} on {labels:,} labels, "
        f"with their {groups:,} groups held out in {FOLDS} folds: {score:.3f}. A constant guess "
        f"gets {constant:.3f}."
    )


@table_command("categorical", "keep")
def predict(
    reading: ReadingFlags,
    model: Annotated[Path, typer.Argument(help="A file that `fit` wrote.")],
    table: Annotated[Path, typer.Argument(help=FORMATS)],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    level: Annotated[
        float, typer.Option(help="The chance that a value lies between low and high.")
    ] = 0.9,
    identifier: Annotated[
        str | None, typer.Option("--id", help="A column to copy beside the predictions.")
    ] = None,
    force: outputs.Force = False,
) -> None:
    """Write a prediction for each row of a table, in the rows' order."""
    start_jax()
    import pandas as pd

    from jaxpretrain.cli.embedding import encoder_folders, with_encoders
    from jaxpretrain.storage.files import FOR_EXCEL, write_csv_batches

    loaded = io.load_model(model)
    fitted: Any = loaded if isinstance(loaded, io.TableModel) else io.TableModel.around(loaded)
    inputs = [table, model, *encoder_folders(reading.embed or (), fitted.columns)]
    fitted = with_encoders(fitted, reading.embed or ())
    batches = io.read_batches(table, reading.options(identifier), _BATCH_ROWS)
    notes = list[str]()

    def predictions() -> Iterator[pd.DataFrame]:
        for batch in batches:
            name = identifier and batch.require(identifier, "--id")
            answers = pd.DataFrame({**fitted.predict(batch, level), "line": batch.cells.index})
            if name:
                header = f"{name} (as given)" if name in answers else name
                answers.insert(0, header, batch.cells[name].array)
            notes[:] = batch.notes
            yield answers

    with replacing([out], outputs.predict(identifier), inputs, force):
        rows = write_csv_batches(out, predictions(), FOR_EXCEL)
    print(*notes, f"Wrote {rows:,} predictions of {fitted.target!r} to {out}", sep="\n")

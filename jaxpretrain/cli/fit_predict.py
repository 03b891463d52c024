"""`jaxpretrain fit` and `predict`."""

import dataclasses
import enum
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxpretrain import io
from jaxpretrain.cli import outputs, scoring
from jaxpretrain.cli.common import start_jax
from jaxpretrain.cli.tables import FORMATS, ReadingFlags, Request, Source, table_command
from jaxpretrain.storage.files import write_json
from jaxpretrain.storage.outputs import replacing

if TYPE_CHECKING:
    from jaxpretrain.tables.label_files.labeled_rows import LabeledRows

REPORT_VERSION = 1
_BATCH_ROWS = 20_000
# The estimator knows a label by its line in the table, and not by the file that it came from.
_LABEL_ON_LINE = r"^(The label (?:\S+ )?)on line (\d+)"


class ClassWeight(enum.StrEnum):
    balanced = "balanced"


@table_command()
def fit(
    request: Request,
    out: Annotated[Path | None, typer.Option(help="The model file to write.")] = None,
    report: Annotated[Path | None, typer.Option(help="A JSON file to write the scores to.")] = None,
    group: scoring.Group = None,
    class_weight: Annotated[
        ClassWeight | None,
        typer.Option(help="Give each class the same total weight.", case_sensitive=False),
    ] = None,
) -> None:
    """Pretrain on every row, fit a head on the labeled ones, score it, and save the model."""
    if not (out or report):
        raise ValueError("Give --out for the model, --report for its scores, or both.")
    if out and report and out.resolve() == report.resolve():
        raise ValueError("--out and --report name the same file. Give each its own.")
    with (
        request.writing([out] if out else [], outputs.FIT),
        request.writing([report] if report else [], outputs.FIT_REPORT),
    ):
        source = request.source(design=[group])
        group = group and source.column(group, "--group")
        if group:
            print(f"Column {group!r} groups the rows, and is no feature.")
        print("Pretraining and fitting the head...", file=sys.stderr)
        data = source.data
        model = io.TableModel.fit(data, request.seed, "balanced" if class_weight else None)
        if out:
            io.save_model(dataclasses.replace(model, labeled=_labeled_rows(request, source)), out)
        refits = scoring.refits_of(source, scoring.labels_of(source), request.seed)
        fitted: Any = model.estimator.fit_
        pretrained = refits.pretrained.given(fitted.pretraining)
        refits = refits._replace(pretrained=pretrained, balanced=bool(class_weight))
        scored = scoring.measure(request, source, refits, group)

        def where_typed(found: re.Match[str]) -> str:
            return found[1] + source.table.place(data.target, int(found[2]))

        remarks = [re.sub(_LABEL_ON_LINE, where_typed, line) for line in model.summary()]
        if report:
            about = {"target": data.target, "task": data.task, "rows": len(data.y)}
            about |= {"labels": model.estimator.n_labeled_, "class_weight": class_weight}
            figures = scoring.summary(source, scored) | {"notes": data.notes + remarks}
            write_json(report, {"format_version": REPORT_VERSION, **about, **figures})
    scoring.print_score(source, scored, bool(group))
    print(*remarks, f"Wrote {' and '.join(str(path) for path in (out, report) if path)}", sep="\n")


def _labeled_rows(request: Request, source: Source) -> "LabeledRows":
    from jaxpretrain.tables.label_files.labeled_rows import LabeledRows

    data, table = source.data, source.table
    # The table that `predict` gets need have neither of these.
    cells = table.cells.drop(
        columns=[data.target, *([table.find(request.proxy)] if request.proxy else [])]
    )
    return LabeledRows.of(cells, source.labeled.answered, request.unlabeled or ())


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
            answers["labeled"] = fitted.has_label(batch)
            if name:
                header = f"{name} (as given)" if name in answers else name
                answers.insert(0, header, batch.cells[name].array)
            notes[:] = batch.notes
            yield answers

    with replacing([out], outputs.predict(identifier), inputs, force):
        rows = write_csv_batches(out, predictions(), FOR_EXCEL)
    print(*notes, f"Wrote {rows:,} predictions of {fitted.target!r} to {out}", sep="\n")

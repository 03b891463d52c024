"""`jaxpretrain distill` and `jaxpretrain scenes`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from jaxpretrain.cli import outputs
from jaxpretrain.cli.common import print_table, start_jax
from jaxpretrain.storage.outputs import check_writable, replacing

app = typer.Typer()

_PRINTED_EPOCHS = 10

Task = Annotated[str, typer.Argument(help="sketch, depth or audio.")]


@app.command()
def distill(
    task: Task,
    data: Annotated[Path, typer.Argument(help="A folder with pairs/, train/ and test/.")],
    out: Annotated[Path, typer.Option(help="The folder for the student, scores and checkpoints.")],
    teacher: Annotated[
        str,
        typer.Option(
            help="infonce trains one here. Or a ResNet: a Hugging Face name, such as "
            "timm/resnet18.a1_in1k, or a .safetensors file. Or an .npz file of embeddings."
        ),
    ] = "infonce",
    loss: Annotated[str, typer.Option(help="cmd or cmc.")] = "cmd",
    network: Annotated[
        str, typer.Option(help="resnet18, resnet50 or the small conv.")
    ] = "resnet18",
    width: Annotated[int, typer.Option(help="Multiplies the network's channels.")] = 1,
    size: Annotated[int, typer.Option(help="Inputs are resized to this many pixels a side.")] = 224,
    epochs: Annotated[int, typer.Option(help="For each of the three steps.")] = 100,
    batch_size: Annotated[int | None, typer.Option(help="Default 64 for sketch, else 16.")] = None,
    learning_rate: Annotated[float, typer.Option(help="For the teacher and the student.")] = 1e-3,
    downstream_rate: Annotated[
        float | None, typer.Option(help="For the labels. Default 1e-3 for sketch, else 1e-2.")
    ] = None,
    temperature: Annotated[float, typer.Option(help="Of the losses.")] = 0.2,
    frozen: Annotated[bool, typer.Option("--frozen", help="Fit the head alone.")] = False,
    seed: Annotated[int, typer.Option(help="For the starts, the order and the views.")] = 0,
    baseline: Annotated[
        bool,
        typer.Option(help="Also score the teacher, and train from scratch and self-supervised."),
    ] = True,
    save_seconds: Annotated[float, typer.Option(help="The time between checkpoints.")] = 60.0,
    teacher_size: Annotated[
        int | None, typer.Option(help="Pixels a side for the teacher. Default --size.")
    ] = None,
    downstream_epochs: Annotated[
        int | None, typer.Option(help="For the labels. Default --epochs.")
    ] = None,
    reuse: Annotated[
        list[Path] | None,
        typer.Option(help="Another run's folder. Steps with the same settings are copied from it."),
    ] = None,
    force: outputs.Force = False,
) -> None:
    """Teach a network for sketches, depth maps or sounds from paired images or videos.

    If it is stopped, the same command carries on. With more --epochs, so does a finished run.
    """
    start_jax()
    from jaxpretrain import recipes
    from jaxpretrain.plots.distillation import losses_and_scores
    from jaxpretrain.recipes.work import EMBEDDINGS, TEACHER_SCORES
    from jaxpretrain.storage.files import write_figure

    recipe = recipes.Recipe(
        task.lower(),
        teacher,
        loss.lower(),
        network.lower(),
        width,
        size,
        epochs,
        batch_size,
        learning_rate,
        downstream_rate,
        temperature,
        frozen,
        seed,
        teacher_size,
        downstream_epochs,
    )
    kept = ["run.json", EMBEDDINGS, TEACHER_SCORES]
    written = [out / name for name in ("student.safetensors", "scores.json", "training.png", *kept)]
    teachers = [] if teacher == "infonce" else [Path(teacher)]
    with replacing(written, outputs.DISTILL, teachers, force) as foreign:
        for path in foreign:
            if path.name in kept and not outputs.DISTILL.has_form(path):
                path.unlink()  # the run would take it for its own earlier work
        scores = recipes.run_recipe(
            recipe, data, out, baseline=baseline, save_seconds=save_seconds, reuse=reuse or ()
        )
        metric = scores.pop("metric")
        losses = json.loads((out / "scores.json").read_bytes())["loss by epoch"]
        write_figure(out / "training.png", losses_and_scores(losses, scores, metric))
    for phase, curves in losses.items():
        _print_losses(phase, curves)
    print_table(["network", metric], [[name, f"{score:.1%}"] for name, score in scores.items()])
    if baseline and "teacher on targets" not in scores:
        print("A teacher given as embeddings has no score of its own.")
    elif baseline and "teacher on sources" not in scores:
        print("To score the teacher on sources, add the folders sources/train and sources/test.")
    print(f"Wrote student.safetensors, scores.json and training.png in {out}")


def _print_losses(phase: str, curves: dict[str, list[float | None]]) -> None:
    count = max(map(len, curves.values()))
    stride = -(-count // _PRINTED_EPOCHS)
    rows = [
        [epoch, *("" if c[epoch - 1] is None else f"{c[epoch - 1]:.4f}" for c in curves.values())]
        for epoch in sorted({1, *range(stride, count, stride), count})
    ]
    print(f"Mean loss, {phase}")
    print_table(["epoch", *curves], rows)
    print()


@app.command()
def scenes(
    task: Task,
    out: Annotated[Path, typer.Option(help="An empty or new folder.")],
    pairs: Annotated[int, typer.Option(help="Unlabeled sources.")] = 192,
    labels: Annotated[int, typer.Option(help="Labeled files for each of 6 classes.")] = 3,
    seed: Annotated[int, typer.Option(help="For the scenes.", min=0)] = 0,
    force: outputs.Force = False,
) -> None:
    """Write small synthetic data in the layout that `distill` reads, with 240 test files."""
    check_writable(out)
    from jaxpretrain import recipes

    recipes.write_scenes(task.lower(), out, pairs=pairs, labels=labels, seed=seed, force=force)
    print(f"Wrote synthetic scenes in {out}. Try --network conv --size 32 on them.")

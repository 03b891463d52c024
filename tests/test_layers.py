import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "jaxpretrain"

# Each line may import from itself and from the lines above it.
LAYERS = [
    "core native numerics runtime sources _moved",
    "storage",
    "losses",
    "solvers",
    "encoders",
    "features",
    "models heads",
    "learners",
    "problems theory inference",
    "columns",
    "tables",
    "experiments sklearn recipes",
    "io plots cli __main__ __init__",
]
RANK = {name: rank for rank, line in enumerate(LAYERS) for name in line.split()}


def imports():
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    yield (
                        path.relative_to(PACKAGE).parts[0].removesuffix(".py"),
                        (prefix + alias.name).split("."),
                    )


def test_no_layer_imports_from_below():
    assert not [
        (layer, name)
        for layer, name in imports()
        if name[0] == "jaxpretrain" and RANK[name[1]] > RANK[layer]
    ]


def test_only_the_encoders_import_flax():
    assert {layer for layer, name in imports() if name[0] == "flax"} == {"encoders"}

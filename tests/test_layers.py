"""docs/architecture.md's layers. Every import counts: late ones, and those for types alone."""

import ast
import graphlib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "jaxpretrain"

# Each part may import only those before it, and the engine. No two parts share a rank.
ENGINE = "core native runtime numerics storage losses solvers encoders models heads learners"
ENGINE += " inference"
WINGS = ("theory problems sweeps", "tables sklearn recipes")
EDGES = "plots reports io cli __main__"
# Within tables/, the files at its top are the pipeline.
TABLES = "columns reading pipeline comparison labelling label_files"

MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
    if path != PACKAGE / "__init__.py"
}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def our_modules_in(path):
    for name in imported_names(path):
        if name.partition(".")[0] == "jaxpretrain":
            name = name.removeprefix("jaxpretrain.")
            yield name if name in MODULES else name.rpartition(".")[0] or "__init__"


IMPORTS = {name: set(our_modules_in(path)) for name, path in MODULES.items()}


def part(module):
    return module.partition(".")[0]


def part_of_tables(module):
    folder = [*module.split("."), ""][1]
    return folder if (PACKAGE / "tables" / folder).is_dir() and folder else "pipeline"


def out_of_order(order, part, imports):
    """The imports by a part in `order` of anything but itself and the parts before it."""
    names = order.split()
    return [
        f"{module} imports {other}"
        for module, others in imports.items()
        if part(module) in names
        for other in others
        if part(other) not in names[: names.index(part(module)) + 1]
    ]


def test_every_part_has_a_place():
    assert set(map(part, MODULES)) == set(" ".join([ENGINE, *WINGS, EDGES]).split())


@pytest.mark.parametrize("wing", WINGS)
def test_the_engine_imports_no_wing_and_a_wing_imports_only_itself_and_the_engine(wing):
    assert not out_of_order(f"{ENGINE} {wing}", part, IMPORTS)


def test_the_edges_are_in_order():
    edges = {module: IMPORTS[module] for module in IMPORTS if part(module) in EDGES.split()}
    assert not out_of_order(" ".join([ENGINE, *WINGS, EDGES]), part, edges)


def test_the_parts_of_tables_are_in_order():
    within = {
        module: {other for other in others if part(other) == "tables"}
        for module, others in IMPORTS.items()
        if part(module) == "tables"
    }
    assert set(map(part_of_tables, within)) == set(TABLES.split())
    assert not out_of_order(TABLES, part_of_tables, within)


def test_no_module_imports_itself_by_way_of_others():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(MODULES)


def test_only_the_encoders_import_flax():
    users = [name for name, path in MODULES.items() if "flax" in map(part, imported_names(path))]
    assert set(map(part, users)) == {"encoders"}

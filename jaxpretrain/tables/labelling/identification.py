"""Which combinations of a target's parameters the labels bound, in coordinates free of units."""

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxpretrain.tables.columns.cells import sample
from jaxpretrain.tables.labelling.equations import Equations, Vector, Vectors

# Directions that are kept, and those that nothing bounds.
Kept = Float[np.ndarray, "kept p"]
Free = Float[np.ndarray, "free p"]
Split = tuple[Kept, Free]

_MOST_ROWS = 10_000
# A singular value below this share of the largest is rounding.
_NULL = 1e-11
# A parameter takes no part in a direction that makes up less of its variation than this.
_NEGLIGIBLE = 1e-3
# Where the curvature has fallen to this share of that at the start, the loss has no minimum.
_FLAT = 1e-5
_BESIDE_LABELS = 1e-3

# Some of the parameters, which one term of a separable loss depends on.
Block = Bool[np.ndarray, " p"]


def separable_blocks(equations: Equations, theta: Vector) -> list[Block]:
    """The parameters of each term, if the loss sums separate fits to the same rows. Otherwise all.

    Two lines that lie close together have too few rows between them to be measured as one fit.
    """
    x, label = equations.x[_rows(equations)], equations.y_random[:1, None]
    axes, far = np.eye(len(theta)), 1e30 * np.random.default_rng(0).uniform(1, 2, len(theta))
    blocks, terms_of_row = list[Block](), np.zeros(len(x))
    while not (placed := np.any([np.zeros(len(theta)), *blocks], axis=0)).all():
        block, size = axes[placed.argmin()] > 0, 0
        while size < (size := block.sum()):
            ends = (
                equations.scores(theta + side * far * block, axes, x, label) for side in (-1, 1)
            )
            changed = np.not_equal(*ends)[0]
            block = block | changed.any(axis=0)
        blocks.append(block)
        terms_of_row += changed.any(axis=1)
    return blocks if terms_of_row.max() > 1 and np.sum(blocks) == len(theta) else [placed]


def identified(equations: Equations, theta: Vector, block: Block) -> Split:
    """A basis of the directions that the labeled rows inform, and one of those that only others do.

    The rows' gradients are white in these, whatever the columns' units and origins. What no row of
    the table informs, such as an intercept beside all of a category's indicators, is in neither:
    the parameters then stay the shortest that fit, as a solver leaves them.
    """
    changes = _gradient_changes(equations, theta, _rows(equations)).compress(block, axis=2)
    units = np.sqrt(np.sum(changes**2, axis=(0, 1)))
    changes /= (units := np.where(units, units, 1))
    norms = np.maximum(np.linalg.norm(changes, axis=(1, 2), keepdims=True), np.finfo(float).tiny)
    # The first set is small where a column lies far from its origin, and must not be magnified.
    norms[0] = np.maximum(norms[0], np.median(norms[1:]))
    changes /= norms
    sizes, axes = _singular(changes)
    kept = sizes > _NULL * sizes[0]
    basis, null = axes[kept] / sizes[kept, None] / units, axes[~kept] / units
    labeled = changes[:, : len(equations.design.random)] * units @ basis.T
    if len(null):
        null = np.where(np.abs(axes[~kept]) > _NULL**0.5, null, 0)
        scale = _lengths(equations)[block]
        basis = basis - np.linalg.lstsq((null * scale).T, (basis * scale).T)[0].T @ null
    basis = basis @ np.eye(len(theta))[block]
    sizes, axes = _singular(labeled)
    informed = sizes > _NULL**0.5 * sizes.max(initial=0)
    return axes[informed] @ basis, axes[~informed] @ basis


def canonical(equations: Equations, theta: Vector, basis: Vectors) -> Vectors:
    """The same directions, with axes that are set by the labeled rows and not by the columns.

    A white basis is unique only up to a rotation, which matters to a search among kinks. Fixed
    random sums of the rows' gradients pick one.
    """
    changes = _gradient_changes(equations, theta, equations.design.random)
    white, scales = np.linalg.qr(np.concatenate(changes) @ basis.T)
    if np.linalg.matrix_rank(scales) < len(basis):
        return basis
    rotation, sums = np.linalg.qr(white.T @ np.random.default_rng(0).normal(size=white.shape))
    return (rotation * np.sign(np.diag(sums))).T @ np.linalg.solve(scales.T, basis)


def _rows(equations: Equations) -> np.ndarray:
    """The random rows, and then a sample of the unlabeled ones."""
    design = equations.design
    return np.r_[design.random, design.unlabeled[sample(len(design.unlabeled), _MOST_ROWS)]]


def _gradient_changes(equations: Equations, theta: Vector, rows: np.ndarray) -> np.ndarray:
    """How the rows' gradients differ between some labels, and among the rows: (sets, rows, p)."""
    data = equations.design.data
    y = data.y[data.labeled]
    if data.classes:
        labels = np.arange(data.classes)[:, None]
    else:
        far = 1e6 * (np.ptp(y) + np.abs(y).max() + 1)
        fixed = np.r_[np.quantile(y, [0, 0.25, 0.5, 0.75, 1]), y.min() - far, y.max() + far]
        # Only the rows' own labels may fall between two kinks that lie close together.
        own = np.resize(equations.y_random, len(rows))
        labels = np.r_[np.tile(fixed[:, None], len(rows)), own[None]]
        # A label itself may lie on a kink, where rounding would pick the gradient.
        labels = labels + _BESIDE_LABELS * (y.mean() - labels)
    gradients = np.nan_to_num(
        equations.scores(theta, np.eye(len(theta)), equations.x[rows], labels)
    )
    first = gradients[0] - gradients[0, :1]
    changes = np.r_[first[None], gradients[1:] - gradients[:1]]
    # What is left of two equal gradients is rounding, which must not pass for a direction.
    rounding = _NULL * (np.abs(gradients) + np.abs(gradients[:1]))
    return np.where(np.abs(changes) > rounding, changes, 0)


def _singular(blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    width = blocks.shape[-1]
    rows = np.r_[blocks.reshape(np.prod(blocks.shape[:-1]), width), np.zeros((width, width))]
    return np.linalg.svd(np.linalg.qr(rows, "r"))[1:]


def _lengths(equations: Equations) -> Vector:
    """How much each parameter counts towards "the shortest". An intercept is all but free."""
    leaves = jax.tree.leaves_with_path(equations.template)
    free = ["intercept" in jax.tree_util.keystr(path) for path, _ in leaves]
    return np.repeat(np.where(free, 1e-6, 1.0), [np.size(leaf) for _, leaf in leaves])


def without_flat(equations: Equations, start: Vector, theta: Vector, basis: Vectors) -> Split:
    """`basis` split in two: the rest, and where the loss falls for ever, as if classes separate."""
    values, axes = np.linalg.eigh(
        equations.hessian(theta, basis) - _FLAT * equations.hessian(start, basis)
    )
    flat = values < -_NULL * np.abs(values).max(initial=0)
    if not flat.any():
        return basis, basis[:0]
    return axes.T[~flat] @ basis, axes.T[flat] @ basis


def takes_part(free: Free, basis: Vectors) -> Bool[np.ndarray, " p"]:
    """For each parameter, whether it moves along the directions `free`, or along none at all."""
    return np.linalg.norm(free, axis=0) >= _NEGLIGIBLE * np.linalg.norm(basis, axis=0)

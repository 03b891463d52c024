"""Settings chosen by the derivative of a validation loss through both phases."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import ArrayLike, Shaped

from jaxpretrain.core.checks import concrete
from jaxpretrain.core.data import Batch, as_data
from jaxpretrain.core.settings import settings_of, with_settings
from jaxpretrain.core.solution import FitError, Solution, Status
from jaxpretrain.core.struct import PyTree, Struct, static
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import Key, Labels, OtherRows, PerRow, Rows, Unlabeled, Value
from jaxpretrain.learners.base import Fit, Learner, check_learner
from jaxpretrain.learners.two_phase import as_labeled
from jaxpretrain.solvers import Training, solve

Loss = Callable[[Any, jax.Array, jax.Array], PerRow]
_STEPS, _RATE = 60, 0.3


class Tuned(NamedTuple):
    """The learner with its new settings, those settings by path, and its fit.

    `search` is the solver's own result. Its loss and history are those of the validation rows.
    """

    learner: Learner
    settings: dict[str, PyTree]
    fit: Fit
    search: Solution


class _Tuning(Target):
    """The validation loss, as a function of how far each setting has moved from its start."""

    learner: Any
    starts: dict[str, PyTree]
    arguments: tuple[Key, Unlabeled, jax.Array, jax.Array]
    row_losses: Loss = static()

    @property
    def differentiable(self) -> bool:
        return False

    def settings(self, moves: dict[str, PyTree]) -> dict[str, PyTree]:
        def moved(start: jax.Array, move: jax.Array) -> jax.Array:
            return jnp.where(jnp.all(start > 0), start * jnp.exp(move), start + move)

        return jax.tree.map(moved, self.starts, moves)

    def fitted(self, moves: dict[str, PyTree]) -> Fit:
        return with_settings(self.learner, self.settings(moves)).fit(*self.arguments)

    def init(self, key: Key, data: Batch) -> dict[str, PyTree]:
        return jax.tree.map(jnp.zeros_like, self.starts)

    def loss(self, params: dict[str, PyTree], data: Batch) -> Value:
        losses = self.row_losses(self.fitted(params), *data.rows)
        if jnp.shape(losses) != (data.size,):
            raise ValueError(f"loss must give one value a row, not shape {jnp.shape(losses)}.")
        return data.average(losses)


def tune(
    key: Key,
    learner: Learner,
    settings: str | Sequence[str] | Mapping[str, PyTree],
    x_unlabeled: Unlabeled,
    x: Rows,
    y: Labels,
    *,
    validation: tuple[OtherRows, Shaped[ArrayLike, "m ..."]],
    loss: Loss | None = None,
    solver: Solver | None = None,
) -> Tuned:
    """Return `learner` with `settings` moved to lower its loss on the validation rows.

    Each step refits both phases, and takes the derivative of their optima, or of the steps of a
    `Training(differentiable=True)`. A setting that starts positive moves on a log scale. One with
    no gradient raises `FitError`, or under jit and vmap leaves `search` not converged.

    Args:
        settings: paths of traced settings, such as "head__ridge"; or a dict from paths to starts.
        validation: other labeled rows, (x, y).
        loss: `(fit, x, y)` to one value a row. By default the log loss for a fit that gives
            probabilities, and otherwise the squared error.
        solver: by default 60 steps of Adam, with a history.

    >>> x = jax.random.normal(key, (40, 3))
    >>> learner, y = jp.TwoPhase(jp.Raw(), jp.Linear(ridge=5.0)), x.sum(axis=1)
    >>> tuned = jp.tune(key, learner, "head__ridge", x, x[:20], y[:20], validation=(x[20:], y[20:]))
    >>> bool(tuned.settings["head__ridge"] < 0.1)
    True
    """
    check_learner(learner)
    if not isinstance(learner, Struct):
        raise TypeError(f"tune reads the fields of a jp.Struct, which {learner!r} is not.")
    if not isinstance(validation, tuple) or len(validation) != 2:
        raise ValueError("validation must be a tuple (x, y) of labeled rows.")
    starts, held = _starts(learner, settings), as_data(as_labeled(*validation))
    if isinstance(x_unlabeled, list) or hasattr(x_unlabeled, "iloc"):
        x_unlabeled = as_data(x_unlabeled).rows
    target = _Tuning(learner, starts, (key, x_unlabeled, *as_labeled(x, y)), loss or _usual_losses)
    solver = solver or Training(_STEPS, len(held.weight), _RATE, history=True)
    search = solve(key, target, held, solver)
    if concrete(search.status) and search.status == Status.NON_FINITE:
        raise FitError(
            "The validation loss or its derivative is not finite. Look for NaN in the data, and "
            "see that the learner's own fit is converged and `differentiable`."
        )
    still = {path: optax.tree.norm(move) == 0 for path, move in search.params.items()}
    for path in (path for path, stayed in still.items() if concrete(stayed) and stayed):
        raise FitError(
            f"The validation loss has no gradient in {path!r} at its start, so it cannot be tuned "
            f"from there. Give it a start at which it matters: {{{path!r}: value}}."
        )
    stuck = jnp.any(jnp.stack(list(still.values())))
    search = search.replace(status=jnp.maximum(search.status, stuck * Status.NOT_CONVERGED))
    found = target.settings(search.params)
    return Tuned(with_settings(learner, found), found, target.fitted(search.params), search)


def _starts(learner: Struct, settings: Any) -> dict[str, PyTree]:
    if isinstance(settings, Mapping):
        settings = {
            path: np.asarray(v) if isinstance(v, list) else v for path, v in settings.items()
        }
        learner = with_settings(learner, settings)
    paths = [settings] if isinstance(settings, str) else list(settings)
    # Static fields vanish from the leaves, so marking the leaves tells the traced ones apart.
    marked, values = settings_of(jax.tree.map(lambda _: Ellipsis, learner)), settings_of(learner)
    traced = [path for path, v in marked.items() if Ellipsis in jax.tree.leaves(v)]
    if not paths:
        raise ValueError("settings must name at least one setting.")
    for path in paths:
        if path in values and (values[path] is None or _is_zero(values[path])):
            raise ValueError(f"{path} is {values[path]}. Give it a start: {{{path!r}: 1.0}}.")
        if path not in traced:
            plain = [path for path in traced if not isinstance(values[path], Struct)]
            raise ValueError(
                f"{path!r} is not a traced setting of this learner. Those are: {', '.join(plain)}."
            )
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, float), {p: values[p] for p in paths})


def _is_zero(value: object) -> bool:
    return concrete(value) and isinstance(value, float | jax.Array) and np.array_equal(value, 0)


def _usual_losses(fit: Any, x: jax.Array, y: jax.Array) -> PerRow:
    try:
        chances = fit.predict_proba(x)
    except (AttributeError, TypeError):
        return jnp.sum((fit.predict(x) - y).reshape(len(y), -1) ** 2, axis=1)
    chance = jnp.take_along_axis(chances, y.astype(int)[:, None], axis=1)[:, 0]
    return -jnp.log(jnp.maximum(chance, jnp.finfo(chance.dtype).tiny))

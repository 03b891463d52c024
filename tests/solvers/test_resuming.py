"""Hard input 82: a checkpoint carries on only the run that it is from."""

import jax
import numpy as np
import optax
import pytest

import jaxpretrain as jp

X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
RUN = {
    "key": jax.random.key(0),
    "target": jp.Factor(1),
    "rows": X,
    "solver": jp.Training(6, 10, 0.1),
}


def train(**changes):
    return jp.train_stream(**RUN | changes, progress=False).params.loadings


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"rows": np.where(np.arange(40)[:, None] == 17, X + 1, X)}, "data was"),
        ({"solver": jp.Training(6, 10, 0.2)}, "learning_rate was"),
        ({"solver": jp.Training(6, 20, 0.1)}, "batch_size was"),
        ({"solver": jp.Training(9, 10, 0.1)}, "steps was 6 and is now 9, and the rate's schedule"),
        ({"solver": jp.Training(3, 10, 0.1)}, "6 are done"),
        ({"key": jax.random.key(1)}, "key.1 was"),
        ({"target": jp.Factor(1, bound=1.0)}, "bound was"),
        ({"target": jp.Factor(2)}, "rank was"),
        ({"start": jp.FactorParams(np.ones((3, 1), np.float32))}, "start"),
    ],
)
def test_another_run_is_refused_with_the_difference(change, named, tmp_path):
    first = train(checkpoint=tmp_path)
    with pytest.raises(ValueError, match=named):
        train(checkpoint=tmp_path, **change)
    np.testing.assert_array_equal(train(checkpoint=tmp_path), first)


def test_more_steps_at_a_rate_that_ignores_their_number_end_as_a_fresh_run(tmp_path):
    short, long = (
        jp.Training(n, 10, optax.linear_schedule(0.1, 0.01, 20), history=n > 6) for n in (6, 9)
    )
    train(checkpoint=tmp_path, solver=short)
    batches = iter(np.split(X, 4))
    np.testing.assert_array_equal(
        train(checkpoint=tmp_path, solver=long, rows=batches), train(solver=long)
    )
    with pytest.raises(ValueError, match="end_value was"):
        train(
            checkpoint=tmp_path,
            solver=long.replace(learning_rate=optax.linear_schedule(0.1, 0.02, 20)),
        )

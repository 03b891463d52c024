"""The optional members of the protocols, each on a target or a solver written here."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpretrain as jp
from jaxpretrain.learners.finetuning import EndToEnd
from jaxpretrain.solvers.streams import summary

ROWS = np.random.default_rng(0).normal(3.0, 1.0, size=(300, 2)).astype(np.float32)


class Centred(jp.Featurizer):
    most_rows: int | None = jp.static(default=None)

    def exact(self, key, data):
        return jp.Solution.judge((data.mean(), jnp.array(data.size)))

    def encode(self, params, x):
        return x - params[0]


class Mean(jp.Target):
    def init(self, key, data):
        return jnp.zeros(2)

    def loss(self, mean, data):
        return data.average(jnp.sum((data.rows - mean) ** 2, axis=1))


class MeanAndResiduals(Mean):
    def conditioned(self, mean, data, draws):
        return mean, data.rows - (mean.mean(axis=0) if draws else mean)


class TwoDraws(jp.Solver):
    samples = True

    def run(self, target, data, key, start):
        return jp.Solution.judge(data.mean() + jnp.array([[-1.0], [1.0]]), 7.0)


def test_a_featurizer_feeds_a_head_and_refuses_what_needs_a_likelihood(key):
    fit = jp.TwoPhase(Centred(), jp.Linear()).fit(key, ROWS, ROWS, ROWS[:, 0]).check()
    np.testing.assert_allclose(fit.transform(ROWS), ROWS - ROWS.mean(axis=0), atol=1e-5)
    for solver in (jp.Optax(), jp.EM(), jp.Training()):
        for start in (None, (jnp.zeros(2), jnp.zeros(()))):
            with pytest.raises(NotImplementedError, match="Centred is a featurizer"):
                jp.solve(key, Centred(), ROWS, solver, start=start)
    with pytest.raises(NotImplementedError, match="no likelihood"):
        Centred().log_probs(fit.pretraining.params, ROWS)
    with pytest.raises(TypeError, match="Centred is a featurizer"):
        jp.select(key, [Centred()], ROWS)


def test_most_rows_lets_a_sample_stand_for_a_stream(key):
    assert jp.solve_stream(key, Centred(most_rows=50), ROWS).params[1] == 50


def test_takes_moments_gives_exact_the_moments_of_a_stream(key):
    class Covariance(jp.Featurizer):
        takes_moments = True

        def exact(self, key, data):
            assert isinstance(data, jp.Moments)
            return jp.Solution.judge(data.root.T @ data.root)

    found = jp.solve_stream(key, Covariance(), iter(np.split(ROWS, 3))).params
    np.testing.assert_allclose(found, np.cov(ROWS.T, bias=True), atol=1e-5)


class Stuck(jp.Model):
    """EM never moves it, so its fit is the start that was chosen."""

    start_rows = 32

    def candidate_starts(self, key, data):
        assert data.size < len(ROWS)
        return jnp.array([[0.0], [3.0], [9.0]])

    def log_prob(self, centre, row):
        return -jnp.sum((row - centre) ** 2)

    def expect(self, centre, data):
        return data.count

    def update(self, centre, statistics):
        return centre


@pytest.mark.parametrize("solve", [jp.solve, jp.solve_stream])
def test_the_best_candidate_start_on_a_sample_is_chosen(key, solve):
    assert solve(key, Stuck(), ROWS).params.tolist() == [3.0]


@pytest.mark.parametrize(("solver", "through_the_mean"), [(jp.Optax(), 1 / 300), (TwoDraws(), 0)])
def test_conditioning_is_differentiated_with_the_optimum_but_not_the_draws(
    key, solver, through_the_mean
):
    def first_residual(rows):
        solution = jp.solve(key, MeanAndResiduals(), rows, solver)
        return solution.params[1][0, 0], solution

    gradient, solution = jax.grad(first_residual, has_aux=True)(jnp.asarray(ROWS))
    np.testing.assert_allclose(gradient[:, 0], np.eye(300)[0] - through_the_mean, atol=1e-5)
    assert solution.loss == pytest.approx(7 if solver.samples else ROWS.var(axis=0).sum(), 1e-4)
    assert bool(solution.differentiable) is not solver.samples


def test_a_stream_is_conditioned_on_too(key):
    mean, residuals = jp.solve_stream(key, MeanAndResiduals(), ROWS, jp.Optax()).params
    np.testing.assert_allclose(residuals, ROWS - mean, atol=1e-6)


def test_a_field_may_bear_the_name_of_an_optional_property(key):
    class Counted(jp.Solver):
        samples: int = jp.static()

        def run(self, target, data, key, start):
            return jp.Solution.judge(data.mean())

    assert jp.solve(key, Mean(), ROWS, Counted(5)).differentiable


def test_a_sampler_cannot_be_restarted():
    with pytest.raises(ValueError, match="sampler"):
        jp.Restarts(TwoDraws())


def test_em_step_is_preferred_to_an_inherited_expect_and_update(key):
    class Jumping(Stuck):
        start_rows = None

        def em_step(self, centre, data):
            return jnp.full(1, 5.0), jnp.zeros(())

    for solve in (jp.solve, jp.solve_stream):
        assert solve(key, Jumping(), ROWS, start=jnp.zeros(1)).params.tolist() == [5.0]


def test_a_subclass_of_training_keeps_its_own_run(key):
    class Shifted(jp.Training):
        def run(self, target, data, key, start):
            return super().run(target, data, key, start).replace(params=jnp.ones(2))

    assert jp.solve(key, Mean(), ROWS, Shifted(1)).params.tolist() == [1.0, 1.0]


def test_only_a_target_that_conditions_needs_a_whole_stream_in_memory(key, monkeypatch):
    monkeypatch.setattr(summary, "_SAMPLE_NUMBERS", 1)
    solver, labeled = jp.Training(1), (ROWS, ROWS[:, 0])
    assert jp.solve_stream(key, EndToEnd(jp.Raw(), jp.Linear(), ()), labeled, solver).steps == 1
    with pytest.raises(ValueError, match="conditioned needs all the rows"):
        jp.train_stream(key, MeanAndResiduals(), ROWS, solver)

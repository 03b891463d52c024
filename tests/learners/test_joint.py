"""Joint fits and fine-tuning, and rows 56 to 59 of the hard inputs."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize, special, stats

import jaxpretrain as jp
from jaxpretrain.sklearn import PretrainedRegressor


@pytest.mark.usefixtures("float64")
def test_with_every_row_labeled_it_is_factor_analysis_of_x_and_y(key, rng):
    z = rng.normal(size=(300, 2))
    both = 3 + z @ rng.normal(size=(2, 8)) + rng.normal(size=(300, 8))
    model, (x, y) = jp.Factor(2, "diagonal", mean=True), (both[:, :-1], both[:, -1])
    exact = jp.solve(key, model, both).check()
    covariance, mean = np.asarray(exact.params.covariance()), both.mean(axis=0)
    expected = mean[-1] + (x - mean[:-1]) @ np.linalg.solve(
        covariance[:-1, :-1], covariance[:-1, -1]
    )
    fit = jp.Joint(model, jp.Linear(intercept=True)).fit(key, x[:0], x, y).check()
    np.testing.assert_allclose(fit.predict(x), expected, atol=1e-4)
    assert fit.pretraining.loss == pytest.approx(float(exact.loss), abs=1e-8)


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
def test_factor_em_finds_the_optimum_of_the_joint_likelihood_and_its_derivative(key, factor_data):
    unlabeled, x, y = factor_data

    def loss(flat):
        loadings = flat[:-1].reshape(9, 2)
        covariance = loadings @ loadings.T + np.diag([*np.ones(8), np.exp(flat[-1])])
        rest = stats.multivariate_normal(cov=covariance[:8, :8]).logpdf(unlabeled).sum()
        labeled = stats.multivariate_normal(cov=covariance).logpdf(np.c_[x, y]).sum()
        return -(labeled + 0.2 * rest) / (30 + 0.2 * 400)

    def fitted(weight):
        fit = jp.Joint(jp.Factor(2), jp.Linear(), weight, jp.EM(1e-10, 10_000)).fit(
            key, *factor_data
        )
        return jnp.sum(fit.predict(x) ** 2), fit.pretraining.loss

    measure = jax.jit(jax.value_and_grad(fitted, has_aux=True))
    (_, ours), gradient = measure(0.2)
    assert ours == pytest.approx(optimize.minimize(loss, np.linspace(-1, 1, 19)).fun, abs=1e-6)
    assert gradient == pytest.approx(
        float(measure(0.2001)[0][0] - measure(0.1999)[0][0]) / 2e-4, rel=1e-3
    )


def test_labels_enter_a_mixtures_em_as_they_do_by_hand(key, rng):
    classes = np.arange(260) % 2
    x = (np.array([[-1.0, 0], [1, 0.5]])[classes] + rng.normal(size=(260, 2))).astype(np.float32)
    learner = jp.Joint(jp.Mixture(2), jp.ClusterLabels(), 0.5, jp.EM(1e-5))
    fit = learner.fit(key, x[60:], x[:60], classes[:60]).check()
    means, chances = np.array([[-1.0, 0], [1, 0.5]]), np.array([[0.9, 0.1], [0.1, 0.9]])
    for _ in range(500):
        logits = -np.sum((x[:, None] - means) ** 2, axis=2) / 2
        logits[:60] += np.log(chances[:, classes[:60]].T)
        posterior = special.softmax(logits, axis=1) * np.where(np.arange(260) < 60, 1, 0.5)[:, None]
        means = posterior.T @ x / posterior.sum(axis=0)[:, None]
        chances = posterior[:60].T @ np.eye(2)[classes[:60]] + 0.01
        chances /= chances.sum(axis=1, keepdims=True)
    ours = np.asarray(fit.pretraining.params.means)[np.argsort(fit.downstream.params)]
    np.testing.assert_allclose(ours, means, atol=1e-3)


def test_known_classes_sharpen_latent_classes(key, rng):
    classes, chances = np.arange(500) % 2, np.array([[0.25] * 5, [0.75] * 5])
    x = 1.0 * (rng.random((500, 5)) < chances[classes])
    model = jp.MixedMixture(2, ("binary",) * 5, tries=1)
    fit = jp.Joint(model, jp.ClusterLabels()).fit(key, x[100:], x[:100], classes[:100]).check()
    assert np.mean(fit.predict(x) == (x.sum(axis=1) > 2)) > 0.95


@pytest.mark.slow
def test_with_a_weak_signal_and_many_labels_the_joint_fit_beats_both_others():
    problem, names = jp.problems.FactorProblem(20, 2, 1.0), ["joint", "pretrained", "supervised"]
    result = jp.sweep(problem, m=100, n=200, seeds=40, learners=names, progress=False)
    for other in names[1:]:
        gap = result.paired(other, "joint")
        assert gap["mean"].item() > 3 * gap["se"].item()


@pytest.mark.slow
def test_any_other_pair_descends_and_lets_the_labels_turn_the_representation(key, rng):
    x = (rng.normal(size=(400, 3)) * [1.6, 1.5, 1]).astype(np.float32)
    y, parts = 1 * (x[:, 1] > 0), (jp.Factor(1), jp.Logistic())
    two, joint = (
        kind(*parts).fit(key, x[200:], x[:200], y[:200]) for kind in (jp.TwoPhase, jp.Joint)
    )
    assert np.mean(joint.predict(x) == y) > 0.95 > 0.85 > np.mean(two.predict(x) == y)


def test_hard_input_56_fine_tuning_keeps_both_bounds_and_the_pretrainings_loss(key):
    x, z = jp.Factor(2).sample(key, jp.FactorParams(2 * jnp.eye(6, 2)), 200)
    fit = jp.TwoPhase(jp.Factor(2, bound=1.0), jp.Linear(bound=1.0)).fit(key, x, x, 3 * z[:, 0])
    tuned = jp.fine_tune(key, fit, x, 3 * z[:, 0], jp.Training(300, 64, 0.02))
    assert np.linalg.norm(tuned.pretraining.params.loadings, 2) <= 1 + 1e-5
    assert np.linalg.norm(tuned.downstream.params.coef) <= 1 + 1e-5
    assert tuned.pretraining.loss == fit.pretraining.loss != tuned.downstream.loss


def test_hard_input_57_fine_tuning_frees_a_frozen_model(key, rng):
    x = rng.normal(size=(100, 3)).astype(np.float32)
    frozen = jp.Frozen(jp.Factor(1), jp.FactorParams(jnp.eye(3, 1)))
    fit = jp.FineTuned(jp.TwoPhase(frozen, jp.Linear()), jp.Training(300, 64, 0.05)).fit(
        key, x, x, x[:, 2]
    )
    assert np.mean((fit.predict(x) - x[:, 2]) ** 2) < 0.05


def test_hard_input_58_a_setting_with_no_gradient_is_not_called_tuned(key, factor_data):
    learner = jp.TwoPhase(jp.Factor(2), jp.Truncated(200.0))
    with pytest.raises(jp.FitError, match="no gradient in 'head__level'"):
        jp.tune(key, learner, "head__level", *factor_data, validation=factor_data[1:])


def test_hard_input_59_a_history_does_not_trip_debug_nans(key, factor_data):
    with jax.debug_nans():
        solution = jp.solve(key, jp.Linear(), factor_data[1:], jp.Optax(history=True))
    assert solution.converged


@pytest.mark.parametrize("kind", [jp.Optax, jp.Training])
def test_after_a_nan_the_last_good_parameters_come_back(key, kind):
    class Cliff(jp.Target):
        def init(self, key, data):
            return jnp.zeros(())

        def loss(self, params, data):
            return jnp.where(params < 1.05, -params, jnp.nan)

    settings = {"schedule": jp.Drops()} if kind is jp.Training else {}
    solution = jp.solve(
        key, Cliff(), np.ones(4), kind(optimizer=optax.sgd, learning_rate=0.1, **settings)
    )
    assert (solution.status, solution.params) == (jp.Status.NON_FINITE, pytest.approx(1.0))


@pytest.mark.slow
def test_a_fit_whose_solver_has_a_schedule_can_be_saved(key, factor_data, tmp_path):
    solver = jp.Training(20, learning_rate=optax.cosine_decay_schedule(0.1, 20))
    (unlabeled, x, y), path = factor_data, tmp_path / "m"
    learner = jp.TwoPhase(jp.Factor(2), jp.Linear(), solver)
    tuned = jp.tune(
        key,
        learner.replace(head=jp.Linear(0.1)),
        "head__ridge",
        *factor_data,
        validation=(x, y),
        solver=jp.Training(2),
    )
    estimator = PretrainedRegressor(learner=learner).fit(
        np.r_[x, unlabeled], np.r_[y, np.nan * unlabeled[:, 0]]
    )
    with pytest.warns(UserWarning, match="saved as None; the fit is whole"):
        jp.io.save_model(estimator, path)
    np.testing.assert_array_equal(jp.io.load_model(path).predict(x), estimator.predict(x))
    jp.io.save_model(tuned.fit, path)
    np.testing.assert_array_equal(jp.io.load_model(path).predict(x), tuned.fit.predict(x))


@pytest.mark.parametrize(
    ("rows", "head"),
    [
        (500, jp.ClusterLabels(2)),
        pytest.param(3000, jp.ClusterLabels(2), marks=pytest.mark.slow),
        pytest.param(500, jp.Logistic(2), marks=pytest.mark.slow),
    ],
)
def test_hard_input_83_the_labels_lead_past_a_stronger_split_that_is_unrelated(
    key, rng, rows, head
):
    y, other = rng.integers(2, size=(2, rows))
    x = rng.normal(size=(rows, 2)) + np.c_[4 * y - 2, 5 * other - 2.5]
    fit = jp.Joint(jp.Mixture(2, "tied"), head).fit(key, x[200:], x[:200], y[:200]).check()
    assert np.mean(fit.predict(x) == y) == pytest.approx(stats.norm.cdf(2), abs=0.02)

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import check_estimator

import jaxpretrain as jp
from jaxpretrain.problems import DistillationProblem
from jaxpretrain.sklearn import CrossModalDistiller
from jaxpretrain.solvers.training import Drops

STUDENT = jp.Student(jp.encoders.Linear(2), objective="cmc")


@pytest.fixture
def pairs(rng):
    x = rng.normal(size=(33, 4)).astype(np.float32)
    return jp.Paired(x, x[:, :2])


def test_33_pairs_train_in_batches_of_16_in_memory_and_streamed_alike(key, pairs):
    solver = jp.Training(301, 16, 0.03)
    whole = jp.solve(key, STUDENT, pairs, solver).check()
    streamed = jp.train_stream(key, STUDENT, pairs, solver, progress=False)
    kernel, other = (jax.tree.leaves(fit.params)[0] for fit in (whole, streamed))
    np.testing.assert_allclose(kernel / kernel[0, 0], np.eye(4, 2), atol=0.15)
    np.testing.assert_allclose(other, kernel, atol=1e-3)
    assert whole.steps == streamed.steps == 301
    assert not whole.differentiable
    # The third batch holds one pair. Were its padding negatives, its loss would not be zero.
    assert jp.train_stream(key, STUDENT, pairs, solver.replace(steps=3), progress=False).loss == 0


def test_a_stopped_stream_carries_on_to_the_same_result(key, pairs, tmp_path):
    class Failing:
        reads = 0

        def __len__(self):
            return 33

        def __getitem__(self, numbers):
            self.reads += 1
            if self.reads == 3 + 7:  # three go to the data's checksum
                raise KeyboardInterrupt
            return pairs.x[numbers]

    def train(x, **saving):
        rows = pairs._replace(x=x)
        return jp.train_stream(key, STUDENT, rows, jp.Training(8, 16, 0.03), **saving).params

    with pytest.raises(KeyboardInterrupt):
        train(Failing(), checkpoint=tmp_path, save_seconds=0)
    resumed = train(column := Failing(), checkpoint=tmp_path)
    jax.tree.map(np.testing.assert_array_equal, resumed, train(pairs.x))
    assert column.reads == 3 + 4


def test_training_has_no_derivative(key, pairs):
    def coefficient(y):
        return jp.solve(key, jp.Linear(), (pairs.x, y), jp.Training(2)).params.coef[0]

    with pytest.raises(NotImplementedError, match="no derivative"):
        jax.eval_shape(jax.grad(coefficient), pairs.x[:, 0])


def test_the_papers_schedule():
    factors = jax.vmap(Drops((0.6, 0.7, 0.8)))(jnp.array([0, 59, 60, 69, 70, 80, 99]) / 100)
    np.testing.assert_allclose(factors, [1, 1, 0.1, 0.1, 0.01, 1e-3, 1e-3], rtol=1e-5)


def test_fine_tuning_finds_what_the_frozen_student_lacks(key, pairs):
    y = pairs.x[:, 3]
    learner = jp.TwoPhase(STUDENT, jp.Linear(), jp.Training(301, 16, 0.03))
    frozen = learner.fit(key, pairs, pairs.x, y)
    tuned = jp.fine_tune(key, frozen, pairs.x, y, jp.Training(500, 16, 0.03)).check()
    assert np.mean((frozen.predict(pairs.x) - y) ** 2) > 0.5 * y.var()
    np.testing.assert_allclose(tuned.predict(pairs.x), y, atol=0.02)


def test_a_crop_moves_every_frame_alike_and_nothing_when_switched_off(key, rng):
    videos = rng.normal(size=(2, 1, 6, 5, 3)).astype(np.float32).repeat(4, axis=1)
    crop = jax.jit(jp.Crop.__call__)
    np.testing.assert_allclose(crop(jp.Crop(0, 0, 0), key, videos), videos, atol=1e-6)
    moved = crop(jp.Crop(), key, videos)
    np.testing.assert_allclose(moved[:, 0], moved[:, 3], atol=1e-6)
    assert np.abs(moved - videos).mean() > 0.3


@pytest.mark.slow
def test_the_risk_is_the_square_of_the_gap():
    problem, gaps = DistillationProblem(dim=6, steps=300), [0.0, 0.5, 1.0]
    result = jp.sweep(
        problem, m=2000, n=500, seeds=4, learners=["pretrained"], vary={"gap": gaps}, chunk=4
    )
    np.testing.assert_allclose(result.summary()["mean"], np.square(gaps), atol=0.04)


def test_the_bounds_by_hand():
    theory, delta = jp.theory, np.exp(-2.0)
    for count, draws in (("pairs", 100**2), ("rows", 100)):
        teacher = theory.teacher_bound(100, 7.0, count=count, delta=delta)
        student = theory.distillation_bound(
            100, rademacher=0.1, logit_bound=3.0, count=count, delta=delta
        )
        whole = theory.cross_modal_risk_bound(
            *(100, 100, 16),
            **{"gap": 0.2, "kappa": 2.0, "logit_bound": 3.0, "level": 5.0, "log_bracketing": 7.0},
            **{"student_rademacher": 0.1, "head_rademacher": 0.3, "student_error": 0.01},
            **{"head_error": 0.02, "count": count, "delta": 4 * delta},
        )
        root = draws**0.5
        total = 6 * (0.2 + 9 / root) + 2 * (0.01 + 0.2 + 10 / root) + 0.02 + 0.6 + 5
        np.testing.assert_allclose(
            [teacher, student, whole], [9 / root, 0.2 + 6 / root, total], 1e-5
        )


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["cmd", "cmc"])
def test_the_distiller_beats_the_raw_features_on_digits(loss, rng):
    pixels, y = load_digits(return_X_y=True)
    x = np.c_[pixels[:, 16:48] + 3 * rng.normal(size=(len(y), 32)), rng.normal(size=(len(y), 40))]
    distiller = CrossModalDistiller(loss, hidden=(64,), max_iter=400, random_state=0)
    features = distiller.fit(x[:1000], pixels[:1000]).transform(x)
    raw, distilled = (
        LogisticRegression().fit(z[:30], y[:30]).score(z[1000:], y[1000:])
        for z in (scale(x), features)
    )
    assert distilled > raw + 0.1


def small(**settings):
    defaults = {"teacher": "precomputed", "hidden": (), "n_components": 2, "max_iter": 100}
    return CrossModalDistiller(**defaults | settings)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The source is a single column")
def test_the_distiller_keeps_scikit_learns_contract():
    results = check_estimator(small(teacher="infonce", max_iter=2), on_fail=None, on_skip=None)
    assert len(results) > 35
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


def test_rows_with_one_source_are_not_pushed_apart(rng):
    source = np.eye(2)[np.arange(64) % 2]
    x = np.c_[source, rng.normal(size=64)]
    fitted = small(loss="cmc", temperature=0.1, noise=0, learning_rate=0.1, random_state=0)
    assert fitted.fit(x, source).loss_ < 0.01


def test_a_pipeline_takes_the_source_by_name_and_warns_without_it(rng):
    source = rng.normal(size=(64, 2))
    x, y = np.c_[source, rng.normal(size=64)], source[:, 0] > 0
    pipeline = make_pipeline(small(random_state=0), LogisticRegression())
    with pytest.warns(UserWarning, match="If those are labels"):
        pipeline.fit(x, y)
    pipeline.fit(x, y, crossmodaldistiller__source=source)
    alone = small(random_state=0).fit(x, source)
    np.testing.assert_array_equal(pipeline[0].transform(x), alone.transform(x))


def test_the_distiller_names_what_is_wrong(rng):
    x = pd.DataFrame(rng.normal(size=(20, 3)))
    for source, message in (
        (x[:19], "X has 20 rows and source has 19"),
        (x[::-1], "same index in another order"),
        (0 * x, "nothing to teach"),
        (x.replace(x.iloc[0, 0], np.inf), "source holds infinity"),
        (x.assign(name="a").rename(columns=str), "source holds 'a' in column 'name'"),
    ):
        with pytest.raises(ValueError, match=message):
            small().fit(x, source)
    with pytest.raises(ValueError, match="loss must be one of cmd, cmc"):
        small(loss="mse").fit(x, x)

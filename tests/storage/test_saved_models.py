import json
import pickle
from pathlib import Path

import numpy as np
import optax
import pandas as pd
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import jaxpretrain as jp
from jaxpretrain.sklearn import (
    CrossModalDistiller,
    FactorAnalysis,
    GaussianMixture,
    PretrainedClassifier,
    PretrainedRegressor,
)
from jaxpretrain.storage import names, packing
from jaxpretrain.storage.migrations.pickles import convert_pickle


@pytest.fixture
def saved(blobs, tmp_path):
    x = pd.DataFrame(blobs[0][:200], columns=list("abc"))
    fit = PretrainedClassifier(random_state=0).fit(x, np.where(x["a"] > 2, "yes", "no"))
    jp.io.save_model(fit, tmp_path / "model")
    return fit, x, tmp_path / "model"


@pytest.mark.slow
def test_a_saved_model_predicts_the_same(saved):
    fit, x, path = saved
    loaded = jp.io.load_model(path)
    np.testing.assert_array_equal(loaded.predict_proba(x), fit.predict_proba(x))
    assert loaded.predict(x).tolist() == fit.predict(x).tolist()
    assert loaded.feature_names_in_.tolist() == list("abc")


class Mine(jp.Linear):
    stored_name = "MyHead"


def test_a_users_class_is_stored_by_name_and_must_be_handed_over(blobs, tmp_path):
    x, path = blobs[0], tmp_path / "model"
    fit = PretrainedRegressor(jp.Factor(1, "isotropic", True), Mine(0.1)).fit(x, x[:, 0])
    jp.io.save_model(fit, path)
    with pytest.raises(ValueError, match=r"classes=\[MyHead\]"):
        jp.io.load_model(path)

    class Renamed(jp.Linear):
        stored_name = "MyHead"

    loaded = jp.io.load_model(path, classes=[Renamed])
    assert loaded.head == Renamed(0.1)
    np.testing.assert_array_equal(loaded.predict(x), fit.predict(x))


@pytest.mark.parametrize(
    "estimator",
    [FactorAnalysis(1, noise="isotropic"), GaussianMixture(2, solver=jp.Restarts(jp.EM(), 2))],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_saved_density_scores_the_same_and_takes_in_more_rows(estimator, blobs, tmp_path):
    x = blobs[0]
    jp.io.save_model(estimator.fit(x[:150]), tmp_path / "model")
    loaded = jp.io.load_model(tmp_path / "model")
    assert loaded.get_params() == estimator.get_params()
    for _ in range(2):
        np.testing.assert_array_equal(loaded.score_samples(x), estimator.score_samples(x))
        loaded.partial_fit(x[150:])
        estimator.partial_fit(x[150:])


def test_a_saved_distiller_transforms_the_same(blobs, tmp_path):
    x = blobs[0]
    fit = CrossModalDistiller(teacher="precomputed", hidden=(4,), max_iter=2).fit(x, x[:, :2])
    jp.io.save_model(fit, tmp_path / "model")
    np.testing.assert_array_equal(
        jp.io.load_model(tmp_path / "model").transform(x), fit.transform(x)
    )


def test_a_built_optimizer_is_left_out_with_a_warning(blobs, tmp_path):
    fit = GaussianMixture(1).fit(blobs[0]).set_params(solver=jp.Optax(optax.adam(0.1)))
    with pytest.warns(UserWarning, match="solver is saved as None"):
        jp.io.save_model(fit, tmp_path / "model")
    assert jp.io.load_model(tmp_path / "model").score(blobs[0]) == fit.score(blobs[0])


def test_every_exported_model_head_and_solver_has_a_stored_name():
    kinds = [getattr(jp, name) for name in jp.__all__]
    bases = jp.Struct, jp.Target, jp.Model, jp.Featurizer, jp.StochasticModel, jp.Head, jp.Solver
    structs = [k for k in kinds if isinstance(k, type) and issubclass(k, jp.Struct)]
    assert not [kind for kind in structs if kind not in bases and not names.name_of(kind)]
    assert all(names.name_of(names.resolve(name)) for name in names.PLACES)


@pytest.mark.parametrize(
    "content",
    [
        {"kind": {"ours": "os:system"}, "fields": {}},
        {"kind": {"theirs": "system"}, "fields": {}},
        {"kind": {"ours": "adam"}, "fields": {"learning_rate": 1}},
    ],
)
def test_a_file_can_neither_import_nor_call_a_function(content):
    with pytest.raises((KeyError, ValueError, TypeError)):
        packing.unpacker({})(content)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(pickle.dumps([print]), "cannot hold builtins.print"), (pickle.dumps([1, 2])[:-3], "")],
)
def test_a_pickle_of_other_things_or_a_damaged_one_is_not_converted(content, cause, tmp_path):
    (source := tmp_path / "old").write_bytes(content)
    with pytest.raises(ValueError, match=f"cannot be converted: .*{cause}"):
        convert_pickle(source, tmp_path / "new")
    with pytest.raises(ValueError, match="the pickle itself"):
        convert_pickle(source, source)
    assert list(tmp_path.iterdir()) == [source]


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
        lambda inner: (
            st.lists(inner)
            | st.tuples(inner, inner)
            | st.dictionaries(st.sampled_from(["array", "kind", "type", "fields", 3]), inner)
        ),
    )
)
def test_plain_values_come_back_as_they_were(value):
    assert packing.unpacker({})(json.loads(json.dumps(packing.pack(value, {})))) == value


def test_damaged_and_newer_files_are_refused(saved):
    path = saved[2]
    whole = path.read_bytes()
    flipped = whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]
    for content in (
        b"",
        whole[:-1],
        flipped,
        whole.replace(b"yes", b"yep"),
        safetensors.numpy.save({}),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="is damaged"):
            jp.io.load_model(path)
    path.write_bytes(whole.replace(b'"format_version":"4"', b'"format_version":"5"'))
    with pytest.raises(ValueError, match="version 5, newer than 4"):
        jp.io.load_model(path)


def test_a_version_1_file_still_gives_its_predictions():
    # These files stay as they are: what a release stored must open in every later one.
    folder = Path(__file__).parents[1] / "released/ae31a8a"
    table = jp.io.read_table(folder / "version-1.csv")
    predictions = jp.io.load_model(folder / "version-1.model").predict(table)
    assert predictions["prediction"].tolist() == table.words("prediction").tolist()
    np.testing.assert_allclose(
        predictions["probability in"], table.numbers("probability in"), atol=1e-6
    )

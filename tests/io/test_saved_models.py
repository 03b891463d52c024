from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import jaxpretrain as jp
from jaxpretrain.sklearn import PretrainedClassifier, PretrainedRegressor


@pytest.fixture
def saved(blobs, tmp_path):
    x = pd.DataFrame(blobs[0][:200], columns=list("abc"))
    fit = PretrainedClassifier(random_state=0).fit(x, np.where(x["a"] > 2, "yes", "no"))
    jp.io.save_model(fit, tmp_path / "model")
    return fit, x, tmp_path / "model"


def test_a_saved_model_predicts_the_same(saved):
    fit, x, path = saved
    loaded = jp.io.load_model(path)
    np.testing.assert_array_equal(loaded.predict_proba(x), fit.predict_proba(x))
    assert loaded.predict(x).tolist() == fit.predict(x).tolist()
    assert loaded.feature_names_in_.tolist() == list("abc")


def test_other_models_save_and_a_users_class_is_refused(blobs, tmp_path):
    class Mine(jp.Linear):
        pass

    x = blobs[0]
    fit = PretrainedRegressor(jp.Factor(1, "isotropic", True), jp.Linear(0.1)).fit(x, x[:, 0])
    jp.io.save_model(fit, tmp_path / "model")
    with pytest.raises(TypeError, match="Mine cannot be saved"):
        jp.io.save_model(fit.set_params(head=Mine()), tmp_path / "model")
    loaded = jp.io.load_model(tmp_path / "model")
    assert loaded.head == jp.Linear(0.1)
    np.testing.assert_array_equal(loaded.predict(x), fit.predict(x))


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
    path.write_bytes(whole.replace(b'"format_version":"1"', b'"format_version":"2"'))
    with pytest.raises(ValueError, match="version 2, newer than 1"):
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

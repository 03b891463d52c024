import jax
import numpy as np
import pytest

import jaxpretrain as jp
from jaxpretrain.solvers.streams import source
from jaxpretrain.solvers.streams.moments import stream_moments
from jaxpretrain.solvers.streams.statistics import column_statistics
from jaxpretrain.solvers.streams.stream import Stream

pytestmark = pytest.mark.usefixtures("float64")


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(source, "_PIECE_NUMBERS", 256)
    monkeypatch.setattr(source, "on_cpu", lambda: True)
    monkeypatch.setattr(source, "_CACHE_BYTES", 2000)


def sources(x, weight, folder):
    np.save(folder / "x.npy", x)
    parts = list(zip(np.array_split(x, 7), np.array_split(weight, 7), strict=True))

    def reusing_a_buffer():
        buffer = np.empty((10, x.shape[1]))
        for start in range(0, len(x), 10):
            buffer[:] = x[start : start + 10]
            yield buffer, weight[start : start + 10]

    yield np.load(folder / "x.npy", mmap_mode="r"), weight
    yield from ((batches, None) for batches in (parts, reusing_a_buffer, reusing_a_buffer()))


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        jp.Factor(1, "isotropic", True),
        jp.Factor(1, "isotropic", True, True),
        jp.Mixture(3, "diagonal", "learned"),
    ],
    ids=["factor", "missing", "mixture"],
)
def test_a_streamed_fit_equals_the_fit_in_memory(key, rng, blobs, tmp_path, model):
    x, weight = blobs[0], rng.uniform(0, 2, 300)
    if model.missing:
        x[rng.random(x.shape) < 0.2] = np.nan
    expected = model.log_probs(jp.solve(key, model, x, weight=weight).check().params, x)
    for batches, weights in sources(x, weight, tmp_path):
        fit = jp.solve_stream(key, model, batches, weight=weights, progress=False).check()
        np.testing.assert_allclose(model.log_probs(fit.params, x), expected, atol=1e-4)


@pytest.mark.parametrize(("cell", "message"), [(np.nan, "missing=True"), (np.inf, "column 1")])
def test_a_one_pass_factor_fit_names_a_bad_cell(key, blobs, cell, message):
    blobs[0][200, 1] = cell
    with pytest.raises(ValueError, match=message):
        jp.solve_stream(key, jp.Factor(1, "isotropic", True), blobs[0], progress=False)


def test_only_rows_that_are_in_memory_stay_on_a_cpu_between_passes(rng, tmp_path):
    np.save(tmp_path / "x.npy", x := rng.normal(size=(1000, 3)))
    mapped = np.asarray(np.load(tmp_path / "x.npy", mmap_mode="r"))[1:]
    for rows, kept in ((x, True), (mapped, False)):
        stream = Stream(rows)
        first, second = list(stream), list(stream)
        assert (first[0] is second[0]) == kept


def test_column_statistics_ignore_order_batching_and_repetition(rng):
    x, weight = rng.normal(size=(500, 3)) + 1e8, rng.integers(0, 3, 500)
    x[:70, 0] = np.nan
    spread, sample, missing, _ = column_statistics(Stream(x, weight), 40)
    repeated = rng.permutation(np.repeat(x, weight, 0))
    jax.tree.map(
        np.testing.assert_array_equal,
        sample,
        column_statistics(Stream(np.array_split(repeated, 9)), 40)[1],
    )
    assert missing
    assert np.count_nonzero(sample.weight) == 40
    np.testing.assert_allclose(spread.variance(), np.nanvar(repeated, 0), rtol=1e-6)


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([np.ones((5, 2)), np.ones((5, 3))], "3 columns, after batches of 2"),
        (iter([]), "no rows"),
        ([np.array([[1, np.inf], [1, 1]])], "infinity in column 1"),
        ([np.array([[1, np.nan], [1, 1]])], "missing=True"),
        ([np.ones((1, 2))], "components=2 is more than the 1 rows"),
    ],
)
def test_bad_batches_are_named(key, batches, message):
    with pytest.raises(ValueError, match=message):
        jp.solve_stream(key, jp.Mixture(2), batches)


@pytest.mark.parametrize("collinear", [False, True])
def test_streamed_moments_are_numpys_from_a_reused_buffer(rng, monkeypatch, collinear):
    monkeypatch.setattr(source, "_PIECE_NUMBERS", 512)
    x = (1e3 + rng.normal(size=(640, 4))).astype(np.float32)
    x[:, 3] = x[:, 2] if collinear else x[:, 3]
    weight, buffer = rng.integers(3, size=640) * (np.arange(640) >= 64), np.empty((64, 4), x.dtype)

    def batches():
        for rows, weights in zip(np.split(x, 10), np.split(weight, 10), strict=True):
            buffer[:] = rows
            yield buffer, weights

    moments = stream_moments(Stream(batches))
    expected = np.cov(x.T.astype(float), fweights=weight, bias=True)
    np.testing.assert_allclose(moments.root.T @ moments.root, expected, atol=1e-4)
    np.testing.assert_allclose(moments.mean, np.average(x, 0, weight), rtol=1e-6)

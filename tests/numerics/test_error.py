import numpy as np
import pytest
import xarray as xr

import tensorlab as tl
from tensorlab._numerics.error import ErrorSums

W = xr.DataArray(np.random.default_rng(0).normal(size=(600, 5, 100)).astype("f4"), dims=list("NCW"))


def plain(x, r):
    x, r = x.astype(float).ravel(), r.astype(float).ravel()
    return {
        "sqnr": 10 * np.log10(r @ r / np.square(x - r).sum()),
        "mse": np.square(x - r).mean(),
        "mae": abs(x - r).mean(),
        "max_error": abs(x - r).max(),
        "cosine": x @ r / np.linalg.norm(x) / np.linalg.norm(r),
    }


def test_against_numpy_whole_and_by_channel():
    q = W.tl.quantize("int4/percentile98")
    real, step = q.tl.real().values, q.tl.quantization.scale
    assert q.tl.error(W).iloc[0, :5].to_dict() == pytest.approx(plain(real, W.values))
    table = q.tl.error(W.transpose(), by="channel")
    assert table["channel"].tolist() == list(range(5))
    assert table.iloc[3, 1:6].to_dict() == pytest.approx(plain(real[:, 3], W.values[:, 3]))
    assert table["clipped"][3] == pytest.approx(
        (abs(W.values[:, 3]) > 7.5 * step[3]).mean(), abs=1e-4
    )


@pytest.mark.parametrize("scheme", ["int8", "uint8/tensor", "int16", "int4/block32", "float16"])
def test_minmax_clips_nothing(scheme):
    assert W.tl.quantize(scheme).tl.error(W)["clipped"][0] == 0


def test_equal_dead_and_non_finite_values():
    def row(x, r):
        return xr.DataArray(x).tl.error(np.array(r)).iloc[0]

    assert row([0.0, 0], [0.0, 0]).tolist() == [np.inf, 0, 0, 0, 1, 0, 0]
    assert row([1, np.nan, 3], [2, 5, np.inf])[["mse", "skipped"]].tolist() == [1, 2]
    assert np.isnan(row([np.nan], [1.0])["sqnr"])


def test_sums_merge():
    x, r = W.values[:2]
    merged = ErrorSums.zero() + ErrorSums.of(x[:2], r[:2]) + ErrorSums.of(x[2:], r[2:])
    assert merged.metrics() == pytest.approx(plain(x, r) | {"clipped": 0, "skipped": 0})


def test_shapes_must_agree():
    with pytest.raises(tl.ArgumentError, match="must be the same"):
        W.tl.error(W[:1])


def test_axes_pair_up_by_name_or_else_by_position():
    square = xr.DataArray(np.arange(9.0).reshape(3, 3))
    assert square.T.tl.error(square)["mse"][0] == square.T.tl.error(square.values.T)["mse"][0] == 0
    with pytest.raises(tl.ArgumentError, match="b is in another place"):
        xr.DataArray(square.values, dims=("a", "b")).tl.error(
            xr.DataArray(square.values, dims=("b", "c"))
        )

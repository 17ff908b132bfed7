"""Statistics at the ends of float64, against exact arithmetic."""

import statistics

import numpy as np
import pytest
import xarray as xr

import tensorlab  # noqa: F401


@pytest.mark.parametrize("size", [1.7e308, 1e200, 1e-200, 1e-310])
@pytest.mark.parametrize("width", [4, 2000])
def test_mean_and_std_of_huge_and_tiny_values(size, width):
    rows = np.random.default_rng(0).uniform(-1, 1, (3, width)) * [[size], [1], [np.nan]]
    array = xr.DataArray(rows, dims=("O", "I"))
    whole, channels = array.tl.stats(), array.tl.stats(by="channel")
    parts = [rows[:2].ravel(), rows[0], rows[1]]
    for part, row in zip(parts, [*whole.itertuples(), *channels.itertuples()], strict=False):
        exact = statistics.mean(part.tolist()), statistics.pstdev(part.tolist())
        np.testing.assert_allclose((row.mean, row.std), exact, rtol=1e-9)
    assert channels[["mean", "std"]].iloc[2].isna().all()

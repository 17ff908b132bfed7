import numpy as np
import pytest

import tensorlab as tl
from tensorlab._arrays.convert import to_data
from tensorlab._core.data import TensorData
from tensorlab._render.displayed import Reading
from tensorlab._render.histograms import grid_from_values, grid_of, histogram, sparkline, step_of


def bins_of(data, most=50):
    real = data.real()
    finite = real[np.isfinite(real)]
    return histogram(
        Reading(data, None), float(finite.min()), float(finite.max()), most, step_of(data)
    )


def test_counts_are_numpys_of_the_finite_values():
    values = np.random.default_rng(0).normal(size=300_000)
    expected, _ = np.histogram(values[2:], 50)
    values[:2] = np.nan, np.inf
    assert bins_of(TensorData.of(values)).counts.tolist() == expected.tolist()


def test_evenly_spread_codes_give_even_bars():
    codes = np.arange(-128, 128, dtype=np.int8)
    data = TensorData.of(codes, quantization=tl.Quantization(0.013, zero_point=5))
    assert set(bins_of(data, most=100).counts[:-1]) == {3}


@pytest.mark.parametrize(
    "values", [np.zeros(3), np.float32([-3.4e38, 3.4e38, 1]), np.array([-1.7e308, 1.7e308, 0])]
)
def test_constant_and_extreme_ranges_lose_no_value(values):
    assert bins_of(TensorData.of(values)).counts.sum() == 3


@pytest.mark.parametrize(("scheme", "levels"), [("int4/tensor", 15), ("uint3/tensor", 8)])
def test_the_grid_holds_every_quantized_value(scheme, levels):
    quantized = to_data(tl.sample()["hidden/weight"].tl.quantize(scheme))
    grid = grid_of(quantized, tl.Scheme(scheme).symmetric)
    assert grid.levels == len(grid.values) == levels
    assert np.abs(np.unique(quantized.real())[:, None] - grid.values).min(axis=1).max() < 1e-6


def test_a_grid_without_codes_is_read_off_the_values():
    assert grid_from_values(TensorData.of(np.float32([2, 0, 2, 1]))).values.tolist() == [0, 1, 2]
    assert grid_from_values(TensorData.of(np.arange(1000.0))) is None


def test_a_sparkline_shows_a_rare_value_and_survives_nan():
    bars = sparkline(TensorData.of(np.float32([0] * 999 + [1])))
    assert (bars[0], bars[-1], sum(bars)) == (99, 1, 100)
    assert sparkline(TensorData.of(np.float32([np.nan]))) == []

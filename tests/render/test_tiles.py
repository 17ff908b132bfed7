import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorlab._core.data import TensorData
from tensorlab._render import pieces
from tensorlab._render.channels import channels
from tensorlab._render.displayed import DRAFT_SIZE, Displayed, Reading
from tensorlab._render.tiles import Viewport, color_limits, peak, tile


def reading(values, other=None):
    return Reading(TensorData.of(values), None if other is None else TensorData.of(other))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def plane_of(values, viewport):
    shown = (*viewport.row_axes, *viewport.column_axes)
    hidden = [axis for axis in range(values.ndim) if axis not in shown]
    fixed = values.transpose(*hidden, *shown)[tuple(viewport.index[axis] for axis in hidden)]
    return fixed.reshape(viewport.extent)[slice(*viewport.rows), slice(*viewport.columns)]


def pooled(plane, step):
    def farthest(block):
        return block.flat[np.abs(block).argmax()]

    return [
        [
            farthest(plane[r : r + step[0], c : c + step[1]])
            for c in range(0, plane.shape[1], step[1])
        ]
        for r in range(0, plane.shape[0], step[0])
    ]


@st.composite
def viewports(draw):
    shape = draw(st.lists(st.integers(1, 6), max_size=4))
    axes = draw(st.permutations(range(len(shape))))
    rows = draw(st.integers(0, min(1, len(shape))))
    columns = sorted(axes[rows : rows + draw(st.integers(1, 3))])
    viewport = Viewport.of(shape, axes[:rows], columns)
    spans = [sorted(draw(st.tuples(*[st.integers(0, size)] * 2))) for size in viewport.extent]
    return viewport.at([draw(st.integers(0, size - 1)) for size in shape]).window(*spans)


@given(viewports(), st.tuples(st.integers(1, 7), st.integers(1, 7)))
def test_a_tile_is_the_window_pooled_by_magnitude(viewport, most):
    values = noise(*viewport.shape)
    found = tile(reading(values), viewport, most)
    assert all(size <= limit for size, limit in zip(found.layers[0].shape, most, strict=True))
    np.testing.assert_array_equal(found.layers[0], pooled(plane_of(values, viewport), found.step))


@given(viewports())
def test_the_peak_is_the_index_of_the_largest_value_in_the_window(viewport):
    values = noise(*viewport.shape)
    largest = np.abs(plane_of(values, viewport)).max()
    assert abs(values[peak(reading(values), viewport, 0)]) == largest


@pytest.mark.parametrize(("rows", "columns"), [([0], [1, 2]), ([2], [0, 1]), ([1], [0])])
def test_cells_that_span_several_pieces_are_pooled_over_all_of_them(rows, columns):
    values = noise(70, 90, 100)
    viewport = Viewport.of(values.shape, rows, columns).at([3, 4, 5])
    found = tile(reading(values), viewport, (4, 9))
    np.testing.assert_array_equal(found.layers[0], pooled(plane_of(values, viewport), found.step))


def test_one_outlier_one_nan_and_one_infinity_each_keep_a_cell():
    values = noise(700, 900)
    values[333, 444], values[5, 899], values[699, 0] = -50, np.nan, np.inf
    viewport = Viewport.default(values.shape, "OI")
    cells = tile(reading(values), viewport, (20, 30)).layers[0]
    assert ((cells == -50).sum(), np.isnan(cells).sum(), np.isinf(cells).sum()) == (1, 1, 1)
    _, usual, largest = color_limits(cells)
    assert usual < 6 and largest == 50
    assert peak(reading(values), viewport, 0) == (5, 899)


def test_the_error_is_pooled_after_subtracting():
    values, other = noise(40, 40), noise(40, 40, seed=1)
    found = tile(reading(values, other), Viewport.default((40, 40), "OI"), (5, 5))
    np.testing.assert_array_equal(found.layers[2], pooled(other - values, (8, 8)))


def test_a_huge_float64_is_not_drawn_as_infinite():
    cells = tile(reading(np.array([1e300, -np.inf])), Viewport.default((2,), "x"), (9, 9)).layers[0]
    assert np.isfinite(cells).tolist() == [[True, False]]


def test_the_first_plane_shows_every_value_with_a_row_per_output():
    viewport = Viewport.default((1, 3, 3, 32), "IHWO")
    assert (viewport.row_axes, viewport.column_axes, viewport.extent) == ((3,), (1, 2), (32, 9))
    assert Viewport.default((1, 3, 48, 64), "NCHW").extent == (48, 64), "except for a picture"


@pytest.mark.parametrize("shape", [(500_000,), (3000, 100), (1, 2, 200_000), (9, 1, 300, 300)])
def test_a_sample_is_small_and_knows_where_it_came_from(shape):
    values = np.arange(math.prod(shape), dtype=np.float32).reshape(shape)
    taken, positions = pieces.sample(TensorData.of(values), 5000)
    assert 2500 <= taken.count <= 5000
    np.testing.assert_array_equal(taken.real(), values[np.ix_(*positions)])


def test_only_large_tensors_get_drafts_and_a_close_look_is_exact_again():
    small, large = (Displayed(TensorData.of(noise(rows, 512)), {}) for rows in (64, 2048))
    assert not small.reading(exact=False).is_sample
    assert large.reading(exact=False).original.count <= DRAFT_SIZE
    assert not large.reading(exact=True).is_sample
    assert not large.reading(False, (slice(100, 110), slice(0, 30))).is_sample
    draft = tile(large.reading(exact=False), Viewport.default((2048, 512), "OI"), (200, 64))
    assert draft.layers[0].all(), "the gaps between sampled rows are filled"


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_channels_match_numpy(axis):
    values = noise(30, 100, 120)
    other = np.round(values * 8) / 8
    rest = tuple({0, 1, 2} - {axis})
    found = channels(reading(values, other), axis, values.shape[axis], 500)
    np.testing.assert_array_equal(found.low, values.min(rest))
    np.testing.assert_array_equal(found.high, values.max(rest))
    sqnr = 10 * np.log10((values**2).sum(rest) / ((other - values) ** 2).sum(rest))
    np.testing.assert_allclose(found.sqnr, sqnr, rtol=1e-4)


def test_pooled_channels_keep_their_extremes_and_leave_out_what_is_not_finite():
    values = np.array([[1, 2], [np.inf, -3], [np.nan, 0], [7, 7], [np.nan, np.nan]], np.float32)
    found = channels(reading(values), 0, 5, 3)
    assert (found.step, found.first.tolist()) == (2, [0, 2, 4])
    np.testing.assert_array_equal([found.low, found.high], [[-3, 0, np.nan], [2, 7, np.nan]])

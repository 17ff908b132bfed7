import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import tensorlab as tl
from tensorlab._analysis.calibration.histogram import Histogram
from tensorlab._analysis.calibration.methods import estimator_for
from tests.builders import Builder, cnn
from tests.integer import grid, noise

METHODS = ["minmax", "percentile", "moving_average", "histogram"]
IMAGES = noise((1, 8, 8, 3), 40)


def negation(size):
    b = Builder()
    return b.model(b.op("NEG", [b.input("x", (size,))], "y", (size,)))


def ends(frame, name):
    return frame.set_index("name").loc[name, ["min", "max"]].tolist()


def estimate(method, minima):
    estimator = estimator_for(method)
    for row in minima:
        estimator.append(np.stack([row, row]))
    return estimator.ranges({})[0]


def test_minmax_has_a_row_for_each_activation_and_reads_a_generator_once():
    ranges = cnn().calibrate(image for image in IMAGES)
    assert list(ranges) == ["subgraph", "id", "name", "min", "max", "infinite"]
    assert ranges.name.tolist() == ["image", "conv", "depthwise", "flat", "logits"]
    assert ends(ranges, "image") == [IMAGES.min(), IMAGES.max()]


@pytest.mark.parametrize(("method", "percent"), [(None, 99), ("percentile90.5", 90.5)])
def test_percentile_is_of_each_samples_extremes_and_is_circles_default(method, percent):
    rows = IMAGES.reshape(40, -1)
    expected = np.percentile(rows.min(1), 100 - percent), np.percentile(rows.max(1), percent)
    assert ends(cnn("circle").calibrate(IMAGES, method=method), "image") == pytest.approx(expected)


def test_moving_average_is_over_batches_of_sixteen():
    a, b, c = (IMAGES[start : start + 16].max() for start in (0, 16, 32))
    high = ends(cnn().calibrate(IMAGES, method="moving_average"), "image")[1]
    assert high == pytest.approx(0.9 * (0.9 * a + 0.1 * b) + 0.1 * c)


def test_percentile_is_exact_for_long_and_close_once_it_thins():
    minima = noise((3,), 12_000)
    np.testing.assert_allclose(estimate("percentile", minima), np.percentile(minima, 1, 0), 1e-6)
    thinned = estimate("percentile75", minima)
    np.testing.assert_allclose(thinned, np.percentile(minima, 25, 0), atol=0.07)


@pytest.mark.parametrize("method", METHODS[:3])
def test_memory_does_not_grow_with_the_samples(method):
    def peak(count):
        minima = noise((20,), 512)
        tracemalloc.start()
        estimator = estimator_for(method)
        for _ in range(count // 512):
            for row in minima:
                estimator.append(np.stack([row, -row]))
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(12_288)  # fills Python's free lists, which are as large as what is measured
    assert peak(12_288) < 1.2 * peak(4096)


def test_the_histogram_search_finds_the_least_error():
    data = np.random.default_rng(0).standard_t(5, (8, 30_000)).astype(np.float32)

    def error(low, high):
        step = (high - low) / 255
        return np.mean((np.round(np.clip(data, low, high) / step) * step - data) ** 2)

    model = negation(30_000)
    low, high = ends(model.calibrate(data, method="histogram"), "x")
    shares = np.linspace(0.3, 1, 6)
    best = min(error(data.min() * a, data.max() * b) for a in shares for b in shares)
    assert error(low, high) < min(1.02 * best, 0.9 * error(data.min(), data.max()))
    wide = model.calibrate(data, method="histogram", activations="int16")
    assert ends(wide, "x") == [data.min(), data.max()]


def test_histograms_merge_exactly_across_magnitudes():
    parts = [noise((50,), 1)[0] * np.float32(size) for size in (1e-3, 0, 7, 1e-20, 300)]
    merged = Histogram()
    for part in parts:
        merged.merge(Histogram.of(part, np.abs(part).max()))
    whole = Histogram.of(np.concatenate(parts), np.abs(parts).max())
    assert (merged.exponent, merged.counts.sum()) == (whole.exponent, 200)
    np.testing.assert_array_equal(merged.counts, whole.counts)


@pytest.mark.parametrize("method", METHODS)
def test_nan_and_infinities_are_left_out_and_reported(method):
    data = np.array([[np.nan] * 4, [-1, 2, -np.inf, np.finfo("f").min]], np.float32)
    with pytest.warns(tl.TensorlabWarning, match="NaN.*'x'"):
        ranges = negation(4).calibrate(data, method=method)
    assert (ends(ranges, "x"), ends(ranges, "y")) == ([-1, 2], [-2, 1])
    assert ranges.infinite.all()
    with pytest.raises(tl.TensorlabError, match=r"'x'.*only NaN"):
        negation(4).calibrate(data[:1], method=method)


@pytest.mark.parametrize("method", METHODS)
def test_an_executor_gets_no_weights_and_gives_the_same_ranges(method):
    sizes = []

    class Measuring(ThreadPoolExecutor):
        def submit(self, work, task):
            sizes.append(len(pickle.dumps(work)))
            return super().submit(work, task)

    with Measuring(2) as executor:
        spread = cnn().calibrate(iter(IMAGES), method=method, executor=executor)
    pd.testing.assert_frame_equal(spread, cnn().calibrate(IMAGES, method=method), check_exact=True)
    assert len(sizes) == 2 and max(sizes) < 1000


def test_other_processes_can_calibrate_for_one():
    options = {"activations": "uint8", "data": IMAGES, "target": "one"}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        spread = cnn().quantize("uint8", executor=executor, **options)
    assert grid(spread, "logits") == grid(cnn().quantize("uint8", **options), "logits")


@pytest.mark.parametrize("method", ["entropy", "percentile20", "moving_average3", 7])
def test_an_unknown_method_is_refused(method):
    with pytest.raises(tl.TensorlabError, match=str(method)):
        cnn().calibrate(IMAGES, method=method)


@pytest.fixture(scope="module")
def table():
    return cnn().calibrate(IMAGES[:2])


def test_edited_ranges_are_used_in_every_form(table, tmp_path):
    edited = table.copy()
    edited.loc[edited.name == "conv", "max"] = 2.55
    edited.to_csv(tmp_path / "ranges.csv")
    for options in (
        {"ranges": edited},
        {"ranges": edited.set_index("name")[["min", "max"]]},
        {"ranges": pd.read_csv(tmp_path / "ranges.csv")},
        {"ranges": {"conv": (0, 2.55)}, "data": IMAGES[:2]},
    ):
        q = cnn().quantize("int8", activations="int8", **options)
        assert grid(q, "conv") == ("int8", pytest.approx(0.01), -128)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t: t.assign(min=t["max"] + 1), "min no greater than max"),
        (lambda t: t.assign(max=np.inf), "finite"),
        (lambda t: t.assign(min=np.nan), "finite"),
        (lambda t: t.assign(min="low"), "'image'"),
        (lambda t: t.assign(name="other"), "another model"),
        (lambda t: t.assign(id=t.id + 0.5), "key"),
        (lambda t: t.drop(columns="max"), "needs the columns"),
        (lambda t: t[t.name != "conv"], "no row for tensor 'conv'"),
        (lambda t: t[:0], "cover no operator"),
        (lambda t: pd.concat([t, t]), "twice"),
        (lambda t: {"conv/weight": (0, 1)}, "not a float32 activation"),
        (lambda t: [0, 1], "not list"),
    ],
)
def test_bad_ranges_are_refused(table, edit, message):
    with pytest.raises(tl.TensorlabError, match=message):
        cnn().quantize("int8", activations="int8", ranges=edit(table))


def test_an_input_that_was_always_zero_is_reported():
    with pytest.warns(tl.TensorlabWarning, match="'image'.* is only zero"):
        cnn().calibrate(IMAGES[:2] * 0, method="histogram", activations=np.int16)

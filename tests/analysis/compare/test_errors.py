"""The numbers, against plain NumPy on two separate runs."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import tensorlab as tl
from tensorlab._compute.progress import watching
from tests import builders
from tests.disguises import damaged

DATA = np.random.default_rng(0).normal(size=(6, 8, 8, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def pair():
    model = builders.cnn()
    return model, model.quantize("int8", activations="int8", data=DATA * 0.6)


def real(model, name):
    return np.array([model.run(x, keep=[name])[name].tl.real() for x in DATA], float)


def decibels(values, reference):
    return 10 * np.log10(np.sum(reference**2) / np.sum((values - reference) ** 2))


def test_activation_metrics(pair):
    table = tl.compare(*pair, DATA).set_index("name_a")
    for name in "conv", "logits":
        f, g = (real(model, name).reshape(len(DATA), -1) for model in pair)
        grid, error = pair[1].info(name).quantization, np.abs(f - g)
        codes = np.rint(g / grid.scale) + grid.zero_point
        expected = {
            "sqnr": decibels(g, f),
            "mse": np.mean(error**2),
            "max_error": error.max(),
            "cosine": np.sum(f * g) / np.linalg.norm(f) / np.linalg.norm(g),
            "mpeir": np.mean(error.max(1) / (np.ptp(f, axis=1) + 1e-6)),
            "srmse": np.sqrt(np.mean(error**2)) / grid.scale,
        }
        assert table.loc[name, list(expected)].to_dict() == pytest.approx(expected, rel=1e-4)
        beyond = np.where(codes > 0, f - g, g - f) > 0.501 * grid.scale
        assert table.saturation[name] == pytest.approx(np.mean(beyond & (np.abs(codes) >= 127)))
    assert table.top1.dropna().to_dict() == {"logits": np.mean(f.argmax(1) == g.argmax(1))}
    assert table.saturation["image"] > 0.01
    order = table.dropna(subset="step").sort_values("step").index.tolist()
    assert order == ["image", "conv", "depthwise", "flat", "logits"]


def test_weight_metrics(pair, tmp_path):
    pair[0].save(tmp_path / "a.circle")
    pair[1].save(tmp_path / "b.tflite")
    table = tl.compare(tmp_path / "a.circle", str(tmp_path / "b.tflite")).set_index("name_a")
    assert set(table.kind) == {"weight", "parameter"}
    f, g = (model["fc/weight"].tl.real().values.astype(float) for model in pair)
    steps = (f - g) / pair[1]["fc/weight"].scale.values[:, None]
    assert table.sqnr["fc/weight"] == pytest.approx(decibels(g, f), 1e-4)
    assert table.srmse["fc/weight"] == pytest.approx(np.sqrt(np.mean(steps**2)), 1e-4)


def test_added_and_inherited_errors(pair):
    row = tl.compare(*pair, DATA).set_index("name_a").loc["logits"]
    between = real(pair[1], "flat") @ pair[0]["fc/weight"].values.T + pair[0]["fc/bias"].values
    assert row.added_sqnr == pytest.approx(decibels(real(pair[1], "logits"), between), abs=0.01)
    assert row.inherited_sqnr == pytest.approx(decibels(between, real(pair[0], "logits")), abs=0.01)


@pytest.mark.parametrize("layer", ["conv", "depthwise"])
def test_the_damaged_layer_comes_first_and_its_followers_only_inherit(layer):
    model = builders.cnn()
    table = tl.compare(model, damaged(model, f"{layer}/weight"), DATA).set_index("name_a")
    assert table.index[0] == layer
    assert table.added_sqnr["logits"] > 100 > 10 > table.inherited_sqnr["logits"]


def test_nan_is_the_worst_error():
    model = builders.cnn()
    bias = model["fc/bias"].copy(data=np.float32([np.nan, *model["fc/bias"].values[1:]]))
    first = tl.compare(model, model.replace({"fc/bias": bias}), DATA).iloc[0]
    assert (first.name_a, first.sqnr, first.nonfinite) == ("logits", -np.inf, len(DATA))


def test_codes_for_a_quantized_reference(pair):
    codes = np.random.default_rng(0).integers(-99, 99, DATA.shape, np.int8)
    table = tl.compare(pair[1], pair[0], codes).set_index("name_a")
    assert table.max_error["image"] == 0 and table.sqnr["conv"] > 25


@pytest.mark.parametrize("metric", ["MPEIR", "MSE", "TAE", "SRMSE"])
def test_visq(pair, metric, tmp_path):
    table = tl.compare(*pair, DATA, visq=tmp_path / "v.json", visq_metric=metric)
    document = json.loads((tmp_path / "v.json").read_text())
    (errors,), bins = document["error"], document["meta"]["colorscheme"]
    f, g = (real(model, "conv").reshape(len(DATA), -1) for model in pair)
    row = table.set_index("name_a").loc["conv"]
    expected = np.abs(f - g).sum(1).mean() if metric == "TAE" else row[metric.lower()]
    assert errors["conv"] == pytest.approx(expected, rel=1e-4, abs=1e-4)
    assert list(errors) == ["image", "conv", "depthwise", "flat", "logits"]
    assert (len(bins), bins[0]["c"], document["meta"]["metric"]) == (9, "#ffffcc", metric)
    assert bins[0]["b"] <= min(errors.values()) <= max(errors.values()) <= bins[-1]["e"]


class PicklingPool(ThreadPoolExecutor):
    """Sends tasks and results as a pool of processes would, without the cost of starting one."""

    def submit(self, *task):
        work, *arguments = pickle.loads(sent := pickle.dumps(task))
        assert len(sent) < 3000 + len(pickle.dumps(arguments))
        return super().submit(lambda: pickle.loads(pickle.dumps(work(*arguments))))


def test_an_executor_gives_the_same_table(pair):
    data = np.tile(DATA, (6, 1, 1, 1))
    with PicklingPool(2) as executor:
        table = tl.compare(*pair, iter(data), executor=executor)
    pd.testing.assert_frame_equal(table, tl.compare(*pair, data))


def test_samples_stream_and_progress_can_cancel(pair):
    drawn = []

    def watcher(label, done, total):
        if done == 2:
            raise KeyboardInterrupt

    with watching(watcher), pytest.raises(KeyboardInterrupt):
        tl.compare(*pair, (drawn.append(x) or x for x in DATA))
    assert len(drawn) == 2


def test_refusals(pair, tmp_path):
    b = builders.Builder()
    x = b.input("image", (1, 8, 8, 3))
    bare = b.model(b.op("ABS", [x], "y", (1, 8, 8, 3)))
    for arguments, options, message in [
        ((pair[0], bare, DATA), {}, "nothing matches"),
        ((bare, bare), {}, "pass `data`"),
        (pair, {"visq": tmp_path / "v.json"}, "pass `data` too"),
        (pair, {"visq_metric": "SNR"}, "choose from MPEIR"),
        (pair, {"tolerance": 0.1}, "both sides are models"),
        ((*pair, []), {}, "no samples"),
        ((pair[0], 3), {}, "not int"),
        ((pair[0], tmp_path / "absent"), {}, "no such file"),
    ]:
        with pytest.raises(tl.TensorlabError, match=message):
            tl.compare(*arguments, **options)

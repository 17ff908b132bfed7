"""Error compensation, against the paper's own recurrence and against real layers."""

from dataclasses import replace

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._analysis import gptq as model_gptq
from tensorlab._analysis.gptq import hessians
from tensorlab._core.data import TensorData
from tensorlab._numerics import gptq
from tensorlab._passes.constants import Constant
from tests.builders import Builder, cnn

INPUTS, _ = tl.sample_data()


def dense(width=96, rows=8):
    """One layer, and inputs that are correlated and unequally strong."""
    b = Builder()
    x = b.input("x", (rows, width))
    m = b.model(b.op("FULLY_CONNECTED", [x, b.weight("w", 24, width), -1], "y", (rows, 24)))
    mixing = b.rng.normal(size=(width, width)) * 0.9 ** np.arange(width)[:, None]
    return m, (b.rng.normal(size=(40, rows, width)) @ mixing).astype(np.float32)


def noise(model, other, data):
    outputs = [[m.run(x).outputs[0].tl.real().values for x in data] for m in (model, other)]
    return np.square(np.subtract(*outputs)).sum()


def by_the_paper(w, x, scale, lowest, highest):
    """Round a column, update the others by the inverse Hessian, and eliminate that column."""
    w, hessian = w.astype(float), x.T.astype(float) @ x
    inverse = np.linalg.inv(hessian + 0.01 * hessian.diagonal().mean() * np.eye(len(hessian)))
    codes = np.empty_like(w)
    for j in np.argsort(-hessian.diagonal()):
        codes[:, j] = np.clip(np.round(w[:, j] / scale[:, j]), lowest, highest)
        w -= np.outer(w[:, j] - codes[:, j] * scale[:, j], inverse[j] / inverse[j, j])
        inverse -= np.outer(inverse[:, j], inverse[j] / inverse[j, j])
    return codes


@pytest.mark.parametrize(("scheme", "lowest"), [("int4/channel", -7), ("int4/block32", -8)])
def test_codes_are_those_of_the_paper_on_the_scales_of_minmax(scheme, lowest, monkeypatch):
    monkeypatch.setattr(gptq, "_VALUES_AT_ONCE", 1000)
    m, data = dense()
    w, plain = m.quantize(f"{scheme}/gptq", data=data)["w"], m.quantize(scheme)["w"]
    assert w.tl.quantization == plain.tl.quantization
    table = plain.tl.quantization.scale.reshape(24, -1)
    scale = np.repeat(table, 96 // table.shape[1], axis=1)
    expected = by_the_paper(m["w"].values, data.reshape(-1, 96), scale, lowest, 7)
    np.testing.assert_array_equal(w.values, expected)


@pytest.mark.parametrize("scheme", ["int3", "uint4/block32", "int4/asym", "int8/tensor"])
def test_held_out_error_falls(scheme):
    m, data = dense()
    compensated = m.quantize(f"{scheme}/gptq", data=iter(data[:32]))
    assert noise(m, compensated, data[32:]) < noise(m, m.quantize(scheme), data[32:]) / 3


@pytest.mark.parametrize("seed", range(12))
def test_hessians_give_the_energy_of_a_real_convolution(seed, monkeypatch):
    monkeypatch.setattr(hessians, "_PATCH_VALUES", 200)
    b = Builder(seed)
    size, stride, dilation = (b.rng.integers(1, top, 2).tolist() for top in (4, 4, 3))
    groups, padding = 1 + seed % 2, "SAME" if seed % 3 else "VALID"
    options = {"padding": padding, "stride_h": stride[0], "stride_w": stride[1]}
    options |= {"dilation_h_factor": dilation[0], "dilation_w_factor": dilation[1]}
    x, w = b.input("x", (2, 9, 8, 3 * groups)), b.weight("w", 4, *size, 3)
    bias = b.add_constant("b", np.zeros(4, np.float32))
    m = b.model(b.op("CONV_2D", [x, w, bias], "y", (2, 1, 1, 4), **options))
    image = b.rng.normal(size=(2, 9, 8, 3 * groups)).astype(np.float32)
    (feed,) = hessians.layer_inputs(Constant(m._graph, (0, w)))
    moments = hessians.Hessians(0, [feed])
    moments.add({(0, x): TensorData.of(image)})
    rows = m["w"].values.reshape(4, -1)
    energies = [
        row @ tile.hessian @ row
        for tile in hessians.tiles_of(feed, moments.finish()[feed], 4)
        for row in rows[tile.rows]
    ]
    output = m.run(image, kernels="reference").outputs[0].values
    np.testing.assert_allclose(energies, np.square(output).sum((0, 1, 2)), rtol=1e-4)


def test_memory_limits_split_wide_weights_and_change_no_others(monkeypatch):
    m, data = tl.sample(), INPUTS[:24]
    whole = m.quantize("int4/gptq", data=data)
    monkeypatch.setattr(model_gptq, "MAX_PASS_BYTES", 1)
    monkeypatch.setattr(hessians, "MAX_COLUMNS", 300)
    split = m.quantize("int4/gptq", data=data)
    for name in ("conv/weight", "pointwise/weight", "logits/weight"):
        np.testing.assert_array_equal(whole[name], split[name])
    assert (whole["hidden/weight"] != split["hidden/weight"]).any()
    held_out = INPUTS[200:230]
    assert noise(m, split, held_out) < noise(m, m.quantize("int4"), held_out) / 2


def test_changes_say_where_it_applied():
    changes = tl.sample().quantize("int4/block32/gptq", data=INPUTS[:4]).changes.set_index("name")
    assert changes.reason["hidden/weight"].startswith("int4/block32/sym/gptq;")
    assert changes.reason["conv/weight"].startswith("int4/channel/sym/gptq, as its shape")
    assert changes.action["depthwise/weight"] == "fell back"
    assert "only for FULLY_CONNECTED and CONV_2D" in changes.reason["depthwise/weight"]


def test_full_integer_models_take_it_in_overrides():
    m, data = dense()
    options = {"activations": "int8", "data": data}
    compensated = m.quantize(overrides={"w": "int4/gptq"}, **options)
    assert noise(m, compensated, data[:8]) < noise(m, m.quantize("int4", **options), data[:8]) / 3
    assert "gptq" in compensated.changes.set_index("name").reason["w"]


def test_inputs_that_are_all_zero_give_plain_rounding():
    m, data = dense()
    np.testing.assert_array_equal(
        m.quantize("int4/gptq", data=data[:1] * 0)["w"], m.quantize("int4")["w"]
    )


def test_a_weight_with_nan_is_kept():
    m, data = dense()
    m = m.replace({"w": np.where(np.eye(24, 96), np.nan, m["w"].values)})
    with pytest.warns(tl.TensorlabWarning) as heard:
        result = m.quantize("int4/gptq", data=data[:1])
    assert result["w"].dtype == np.float32 and "24 NaN values" in str(heard[0].message)


def test_bad_requests_name_the_remedy():
    m, data = dense()
    with pytest.raises(tl.ArgumentError, match="pass data="):
        m.quantize("int4/gptq")
    with pytest.raises(tl.ArgumentError, match=r"inputs of tensor 'w' .* held NaN"):
        m.quantize("int4/gptq", data=data[:1] * np.nan)
    with pytest.warns(tl.TensorlabWarning, match="suits no weight"):
        cnn().quantize(overrides={"depthwise/weight": "int8/gptq"}, data=np.ones((1, 8, 8, 3)))


def test_a_twin_in_another_subgraph_gets_the_same_codes_and_buffer():
    m, data = dense()
    m = tl.Model(replace(m._graph, subgraphs=m._graph.subgraphs * 2))
    graph = m.quantize("int4/gptq", data=data[:4])._graph
    assert graph.tensor((0, 1)).data is graph.tensor((1, 1)).data
    assert graph.tensor((1, 1)).dtype.name == "int4"


def test_changes_give_the_stored_type_of_a_weight_without_an_int4_kernel():
    b = Builder()
    operands = [b.ints("size", [1, 8, 8, 2]), b.weight("w", 2, 2, 2, 3), b.input("x", (1, 4, 4, 3))]
    m = b.model(b.op("TRANSPOSE_CONV", operands, "y", (1, 8, 8, 2), stride_w=2, stride_h=2))
    with pytest.warns(tl.TensorlabWarning, match="gptq suits no weight"):
        q = m.quantize("int4/gptq", activations="int8", data=b.rng.random((4, 1, 4, 4, 3), "f4"))
    rows = q.changes.query("name == 'w'")
    assert q.info("w").dtype == "int8" and rows.action.tolist() == ["fell back", "quantized"]
    assert rows.reason.str.match("(to )?int8").all()

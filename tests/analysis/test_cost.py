"""`cost`, against sums done by hand, the real TFLite Micro's allocator and Vela."""

import csv
import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from flatbuffers import flexbuffers

import tensorlab as tl
from tensorlab._commands.shell import main
from tensorlab._core.graph import Metadata, Operator
from tensorlab._core.storage import MemoryBlob
from tests import corpus
from tests.builders import Builder, cnn
from tests.integer import noise
from tests.passes.test_static_shapes import keras_style, loop


def test_a_small_network_by_hand(tmp_path):
    table = cnn().cost()
    assert " ".join(table) == "subgraph id type macs weight_bytes live_bytes runs_on reason"
    assert table.macs.tolist() == [512 * 27, 512 * 9, 0, 5120]
    assert table.weight_bytes.tolist() == [4 * (216 + 8), 4 * (72 + 8), 8, 4 * 5130]
    assert table.live_bytes.tolist() == [768 + 2048, 4096, 4096, 2048 + 40]
    assert set(table.runs_on) == {"cpu"} and set(table.reason) == {""}
    cnn().save(tmp_path / "m.tflite")
    assert table.attrs["file_bytes"] == (tmp_path / "m.tflite").stat().st_size
    assert (table.attrs["macs"], table.attrs["peak_bytes"]) == (23552, 4096)


def test_a_skip_connection_stays_alive():
    b = Builder()
    last = x = b.input("x", (1, 100))
    for name in "abc":
        last = b.op("TANH", [last], name, (1, 100))
    model = b.model(b.op("ADD", [x, last], "y", (1, 100)))
    assert model.cost().live_bytes.tolist() == [800, 1200, 1200, 1200]


def test_a_loop_holds_its_bodys_tensors_and_its_callers():
    table = loop(grows=False).with_shapes({"x": (5, 2)}).cost().set_index("type")
    assert table.live_bytes["WHILE"] == table.live_bytes["ADD"] == 4 * 40


def test_a_decoded_weight_counts_for_its_layer():
    table = cnn().quantize("float16").cost().groupby("type").weight_bytes.sum()
    assert (table["DEQUANTIZE"], table["FULLY_CONNECTED"]) == (0, 2 * 5120 + 40)


def test_dynamic_shapes_are_those_of_a_run_at_the_declared_size():
    graph = keras_style()._graph
    image, *others = (subgraph := graph.subgraphs[0]).tensors
    tensors = (replace(image, shape=(1, 9, 9, 3)), *others)
    model = tl.Model(graph.with_subgraph(0, replace(subgraph, tensors=tensors)))
    with pytest.warns(tl.TensorlabWarning, match=r"the cost is for \(1, 9, 9, 3\)"):
        assert model.cost().attrs["macs"] == 4 * 4 * 4 * 27
    (finding,) = model.lint(target="tflm").query("code == 'dynamic-shape'").itertuples()
    assert finding.name == "conv_2d" and "(1, 4, 4, 4)" in finding.message
    assert "dynamic-shape" not in model.with_shapes().lint(target="tflm").code.tolist()


def test_an_operator_that_cannot_run_has_its_reason():
    b = Builder()
    model = b.model(b.op("GELU", [b.input("x", (1, 4))], "y", (1, 4)))
    (row,) = model.cost(target="tflm").itertuples()
    assert row.runs_on == "none" and row.reason


def damaged(subgraph):
    """With each list of indices or sizes emptied, or ending in nonsense."""

    def variants(record, *fields):
        for field in fields:
            for new in ((), *((*getattr(record, field)[:-1], last) for last in (-7, 2**31 - 1))):
                yield replace(record, **{field: new})

    yield from variants(subgraph, "inputs", "outputs")
    for part, fields in ("operators", ("inputs", "outputs")), ("tensors", ("shape",)):
        records = getattr(subgraph, part)
        for at, record in enumerate(records):
            for new in variants(record, *fields):
                yield replace(subgraph, **{part: (*records[:at], new, *records[at + 1 :])})


@pytest.mark.filterwarnings("ignore::tensorlab.TensorlabWarning")
@pytest.mark.parametrize("model", [keras_style(), loop(grows=False)])
def test_a_damaged_graph_gets_a_cost_and_shapes_or_our_own_error(model):
    for number, subgraph in enumerate(model._graph.subgraphs):
        for broken in damaged(subgraph):
            each = tl.Model(model._graph.with_subgraph(number, broken))
            with suppress(tl.TensorlabError):
                assert len(each.cost(target="ethos-u")) == len(model.operators)
            with suppress(tl.TensorlabError):
                assert each.with_shapes().cost().attrs["peak_bytes"] >= 0


def test_the_summary_the_report_and_the_command_show_it(tmp_path, capsys):
    page = tmp_path / "m.html"
    cnn().save(path := tmp_path / "m.tflite")
    assert main(["cost", str(path), "--target", "tflm"]) == 0
    assert main(["report", str(path), "-o", str(page)]) == 0
    for text in (repr(cnn()), capsys.readouterr().out, page.read_text("utf-8")):
        assert "23.6 k MACs, 4.1 kB of activations" in text


def random_network(seed):
    """A few of the layers whose kernels need memory of their own, with skip connections."""
    b, side, channels = Builder(seed), 16, 3
    x, earlier = b.input("x", (1, side, side, channels)), {}
    for kind in b.rng.choice(["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"], 5):
        stride, size = b.rng.integers(1, 3 if 4 < side < 32 else 2), int(b.rng.choice([1, 3]))
        window = {"stride_w": int(stride), "stride_h": int(stride)}
        wide = channels if kind == "DEPTHWISE_CONV_2D" else int(b.rng.choice([8, 12]))
        side = int(side * stride if kind == "TRANSPOSE_CONV" else side // stride)
        weight = b.weight("w", 1 if kind == "DEPTHWISE_CONV_2D" else wide, size, size, channels)
        shape, operands, channels = (1, side, side, wide), [x, weight, b.weight("b", wide)], wide
        if kind == "TRANSPOSE_CONV":
            operands[:2] = b.ints("shape", shape), weight, x
        elif kind == "DEPTHWISE_CONV_2D":
            window["depth_multiplier"] = 1
        x = b.op(str(kind), operands, "layer", shape, **window)
        if shape in earlier:
            x = b.op("ADD", [x, earlier[shape]], "sum", shape)
        earlier[shape] = x
    x = b.op("MEAN", [x, b.ints("axes", [1, 2])], "mean", (1, channels))
    x = b.op("FULLY_CONNECTED", [x, b.weight("w", 9, channels), b.weight("b", 9)], "fc", (1, 9))
    return b.model(b.op("SOFTMAX", [x], "y", (1, 9), beta=1.0))


def quantized(model, activations, target):
    data = noise(model.inputs[0].shape, 1)
    return model.quantize(activations=activations, data=data, target=target)


@pytest.fixture
def real_arena(tmp_path, capfd):
    micro = pytest.importorskip("tflite_micro", reason="the tflm extra is not installed")

    def measure(model):
        """Within the room that the C array's comment asks for."""
        for name in ("m.tflite", "m.tflite.h"):
            model.save(tmp_path / name)
        room = re.search(r"Size = (\d+) \+ (\d+);", (tmp_path / "m.tflite.h").read_text())
        path, size = tmp_path / "m.tflite", int(room[1]) + int(room[2])
        micro.runtime.Interpreter.from_file(path, arena_size=size).print_allocations()
        return int(re.search(r"total (\d+)", capfd.readouterr().err)[1])

    return measure


@pytest.mark.parametrize("seed", range(9))
def test_the_arena_is_the_real_one(real_arena, seed):
    model = random_network(seed)
    if activations := (None, "int8", "int16")[seed % 3]:
        model = quantized(model, activations, "tflm")
    assert model.cost(target="tflm").attrs["arena_bytes"] == pytest.approx(real_arena(model), 0.02)


@pytest.mark.parametrize("adjoint", [False, True])
def test_a_matrix_product_keeps_transposed_operands(real_arena, adjoint):
    b = Builder()
    operands = b.input("a", (2, 32, 24) if adjoint else (2, 24, 32)), b.input("b", (2, 32, 40))
    model = b.model(b.op("BATCH_MATMUL", operands, "y", (2, 24, 40), adjoint_lhs=adjoint))
    totals = model.cost().attrs
    assert totals["macs"] == 2 * 24 * 32 * 40
    assert totals["arena_bytes"] == pytest.approx(real_arena(model), 0.01)


def test_a_detectors_scratch_is_counted(real_arena):
    b = Builder()
    inputs = b.input("boxes", (1, 300, 4)), b.input("scores", (1, 300, 4)), b.weight("a", 300, 4)
    shapes = (1, 7, 4), (1, 7), (1, 7), (1,)
    outputs = tuple(b.add(replace(b.tensors[0], shape=shape)) for shape in shapes)
    options = {"max_detections": 7, "max_classes_per_detection": 1, "num_classes": 3}
    custom = {"custom_code": "TFLite_Detection_PostProcess"}
    packed = bytes(flexbuffers.Dumps(options))
    b.operators.append(Operator("CUSTOM", inputs, outputs, custom_options=packed, **custom))
    model = b.model(*outputs)
    assert model.cost().attrs["arena_bytes"] == pytest.approx(real_arena(model), 0.01)


def test_a_compilers_memory_plan_is_followed(real_arena):
    graph = cnn()._graph
    offsets = [50_000 if tensor.name == "conv" else -1 for _, tensor in graph.tensors()]
    plan = MemoryBlob(np.int32([0, 0, len(offsets), *offsets]))
    model = tl.Model(replace(graph, metadata=(Metadata("OfflineMemoryAllocation", plan),)))
    assert model.cost().attrs["arena_bytes"] == pytest.approx(real_arena(model), 0.01)


@pytest.mark.parametrize("path", corpus.files("public/tflite/*_int8.tflite", "hard/dtln.tflite"))
def test_the_arenas_of_real_models(real_arena, path):
    model = tl.open(path)
    assert model.cost().attrs["arena_bytes"] == pytest.approx(real_arena(model), 0.05)


@pytest.mark.parametrize("seed", range(2))
def test_macs_and_places_agree_with_vela(tmp_path, capfd, seed):
    vela = pytest.importorskip("ethosu.vela.vela", reason="ethos-u-vela is not installed")
    (model := quantized(random_network(seed), "int8", "ethos-u")).save(tmp_path / "m.tflite")
    options = "--accelerator-config", "ethos-u55-128", "--verbose-performance"
    assert not vela.main([str(tmp_path / "m.tflite"), "--output-dir", str(tmp_path), *options])
    assert "CPU operators = 0" in capfd.readouterr().out and set(model.cost().runs_on) == {"npu"}
    with next(tmp_path.glob("*per-layer.csv")).open() as file:
        rows = list(csv.DictReader(file))
    layers = [row for row in rows if re.search("Conv|Fully", row["Original Operator"])]
    assert sum(int(row["MAC Count"]) for row in layers) == model.cost().attrs["macs"]

    compiled = tl.open(tmp_path / "m_vela.tflite")
    assert compiled.cost(target="ethos-u").runs_on.tolist() == ["npu"]
    assert compiled.lint(target="ethos-u").empty

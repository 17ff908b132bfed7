"""The smallest input of each kind of fault that fuzzing has found."""

import json
from dataclasses import replace

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._core.editing import operator
from tensorlab._formats.plans import PlanRecord
from tests.builders import Builder, cnn

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_a_generated_q4_1_operand_of_several_blocks_saves(tmp_path):
    filler = 'filler { tag: "gaussian" arg: "7" arg: "2" }'
    m = tl.from_recipe(f'operand {{ name: "w" type: GGML_Q4_1 shape {{ dim: 64 }} {filler} }}')
    m.save(tmp_path / "m.circle")
    w = tl.open(tmp_path / "m.circle")["w"]
    assert w.std() > 1
    np.testing.assert_array_equal(w.tl.real(), w.values)


@pytest.mark.parametrize(("ids", "outputs"), [([99], [2]), ([], [2]), ([1], []), ([1], [99])])
def test_a_gather_with_broken_operands_stays_a_gather(ids, outputs):
    b = Builder()
    rows = b.op("GATHER", [b.weight("table", 3, 2), b.ints("ids", [0])], "rows", (1, 2))
    b.operators[0] = operator("GATHER", [0, *ids], outputs)
    assert b.model(rows).quantize("int8").operators["type"].tolist() == ["DEQUANTIZE", "GATHER"]


def test_comparing_a_signalling_nan_is_quiet():
    b = Builder()
    w = b.add_constant("w", np.uint32([0x7F800001]).view(np.float32))
    m = b.model(b.op("ADD", [b.input("x", (1,)), w], "y", (1,)))
    assert "w" in tl.compare(m, m).name_a.tolist()


def test_a_described_scale_beyond_float32_is_refused():
    description = {"dtype": "int8", "shape": [1], "quantization": {"scale": 1e39}}
    with pytest.raises(tl.FormatError, match="must hold numbers that fit float32"):
        tl.read_dump(b"\x01", description=description)


@pytest.mark.parametrize("huge", [2**63, -1e39])
def test_a_plan_with_numbers_beyond_int64_is_refused(huge, tmp_path):
    results = {"checksum": PlanRecord(()).checksum, "metric": "sqnr", "kernels": "optimized"}
    results |= {"predicted": [1, 0, 0], "measured": [1, 0, 0], "effects": []}
    for fields, words in [
        ({"weights": [{"id": huge, "scheme": None}]}, "too large"),
        ({"weights": [{"id": 0, "subgraph": huge, "scheme": None}]}, "too large"),
        ({"weights": [], "results": results | {"frontier": [[huge, 0, 0]]}}, "damaged"),
    ]:
        path = tmp_path / "plan.json"
        path.write_text(json.dumps({"format": "tensorlab-plan", "version": 1} | fields))
        with pytest.raises(tl.FormatError, match=words):
            tl.read_plan(path)


@pytest.mark.filterwarnings("ignore::tensorlab.TensorlabWarning")
def test_a_decoder_with_a_second_output_is_left_alone():
    b = Builder()
    real = b.op("DEQUANTIZE", [b.add_constant("w", np.ones((2, 4), np.float16))], "real", (2, 4))
    b.operators[0] = operator("DEQUANTIZE", [0], [real, 99])
    m = b.model(b.op("FULLY_CONNECTED", [b.input("x", (1, 4)), real, -1], "y", (1, 2)))
    assert m.quantize("int8")["w"].dtype == np.float16


def test_an_operator_that_writes_to_a_decoders_constant_is_not_removed_with_it():
    graph = cnn().quantize("int4/block32")._graph
    (main,) = graph.subgraphs
    sizes = [op for op in main.operators if op.type == "RESHAPE"][-1].inputs[1]
    operators = (operator("ABS", [0], [sizes, 99]), *main.operators)
    m = tl.Model(replace(graph, subgraphs=(replace(main, operators=operators),)))
    assert "ABS" in m.quantize("int8").operators["type"].tolist()

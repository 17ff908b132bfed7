"""Outputs that a grid would spoil: whole numbers, float results, and boxes beside scores."""

import warnings

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._core.dtypes import FLOAT32
from tensorlab._core.graph import Operator, Tensor
from tests.builders import Builder
from tests.integer import litert, noise, reasons, sqnr

DATA = noise((1, 8), 32)


def dense(b, x, name, count, gain=1):
    weight = b.add_constant(f"{name}/w", b.rng.normal(0, gain, (count, 8)).astype(np.float32))
    return b.op("FULLY_CONNECTED", [x, weight, -1], name, (1, count))


def classifier():
    """The best of 1,000 classes as a float that counts from 1, and the logits."""
    b = Builder()
    logits = dense(b, b.input("x", (1, 8)), "logits", 1000)
    best = b.op("ARG_MAX", [logits, b.ints("axis", 1)], "best", (1,), "int32", output_type="int32")
    real = b.op("CAST", [best], "real", (1,))
    label = b.op("ADD", [real, b.add_constant("one", np.float32([1]))], "label", (1,))
    return b.model(b.op("RESHAPE", [label, b.ints("shape", [1, 1])], "class", (1, 1)), logits)


def detector(box_gain=100):
    b = Builder()
    x = b.input("x", (1, 8))
    scores = b.op("LOGISTIC", [dense(b, x, "logits", 4)], "scores", (1, 4))
    both = b.op(
        "CONCATENATION", [dense(b, x, "boxes", 4, box_gain), scores], "both", (1, 8), axis=1
    )
    return b.model(b.op("RESHAPE", [both, b.ints("shape", [8])], "y", (8,)))


def test_class_numbers_stay_exact():
    q = classifier().quantize(activations="int8", data=DATA)
    assert [port.dtype for port in q.outputs] == ["float32", "int8"]
    assert "whole numbers" in reasons(q, "kept")["class"]
    for x in DATA[:8]:
        label, logits = litert(q, [x])
        assert label.item() == logits.argmax() + 1


def test_output_type_overrules():
    q = classifier().quantize(activations="int8", data=DATA, output_type="int8")
    assert [port.dtype for port in q.outputs] == ["int8", "int8"]


def test_what_is_computed_from_whole_numbers_is_quantized():
    b = Builder()
    real = b.op("CAST", [b.input("ids", (1, 8), "int32")], "real", (1, 8))
    m = b.model(b.op("MUL", [real, b.add_constant("half", np.float32([0.5]))], "y", (1, 8)))
    q = m.quantize(activations="int8", data=(DATA * 50).astype(np.int32))
    assert q.outputs[0].dtype == "int8"


def test_the_detection_post_process_keeps_its_four_float_outputs():
    flexbuffers = pytest.importorskip("flatbuffers.flexbuffers")
    b = Builder()
    x = b.input("x", (1, 8))
    heads = [
        b.op("RESHAPE", [dense(b, x, name, 6 * n, 0.3), b.ints("", [1, 6, n])], "", (1, 6, n))
        for name, n in (("offsets", 4), ("logits", 3))
    ]
    anchors = b.add_constant("anchors", b.rng.uniform(0.2, 0.8, (6, 4)).astype(np.float32))
    shapes = {"boxes": (1, 2, 4), "classes": (1, 2), "scores": (1, 2), "count": (1,)}
    outputs = tuple(b.add(Tensor(name, FLOAT32, shape)) for name, shape in shapes.items())
    options = {"max_detections": 2, "max_classes_per_detection": 1, "num_classes": 3}
    options |= {"nms_score_threshold": 0.0, "nms_iou_threshold": 0.5}
    options |= {f"{side}_scale": 10.0 for side in "xywh"}
    custom = {"custom_code": "TFLite_Detection_PostProcess"}
    custom["custom_options"] = bytes(flexbuffers.Dumps(options))
    b.operators.append(Operator("CUSTOM", (*heads, anchors), outputs, **custom))
    m = b.model(*outputs)
    q = m.quantize(activations="int8", data=DATA)
    assert [(port.name, port.dtype) for port in q.outputs] == [(n, "float32") for n in shapes]
    assert np.array_equal(litert(q, [DATA[0]])[1], litert(m, [DATA[0]])[1])


@pytest.mark.parametrize("output_type", [None, "float32"])
def test_boxes_beside_scores_are_announced(output_type):
    with pytest.warns(tl.TensorlabWarning, match="'scores' shares the output.*{'both': None}"):
        detector().quantize(activations="int8", data=DATA, output_type=output_type)


@pytest.mark.parametrize(
    ("box_gain", "request_"),
    [(100, {"overrides": {"both": None}}), (100, {"activations": "int16"}), (0.1, {})],
)
def test_the_cures_work_and_end_the_warning(box_gain, request_):
    m = detector(box_gain)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        q = m.quantize(**{"activations": "int8", "data": DATA} | request_)
    assert sqnr(litert(m, [DATA[0]])[0][4:], litert(q, [DATA[0]])[0][4:]) > 30

"""`with_shapes`, against the shapes and values that LiteRT computes after a resize."""

from dataclasses import replace

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._commands.shell import main
from tensorlab._core.editing import operator
from tensorlab._core.graph import Graph
from tests.builders import Builder, cnn
from tests.integer import noise

WINDOW = {"stride_w": 2, "stride_h": 2, "padding": "VALID"}


class Dynamic(Builder):
    """Like an exporter, it declares 1 for each size that is only known at run time."""

    def input(self, name, shape, dtype="float32"):
        declared = [abs(size) for size in shape]
        return super().input(name, declared, dtype, shape_signature=tuple(shape))

    def op(self, type, inputs, rank, dtype="float32", outputs=1, **options):
        """A list among the inputs is a constant. `rank` can also be a static shape."""
        inputs = [self.ints("", each) if isinstance(each, list) else each for each in inputs]
        shape = (1,) * rank if isinstance(rank, int) else rank
        signature = (-1,) * rank if isinstance(rank, int) and rank else None
        first = super().op(type, inputs, type.lower(), shape, dtype, **options)
        self.update(first, shape_signature=signature)
        written = (first, *(self.add(self.tensors[first]) for _ in range(outputs - 1)))
        self.operators[-1] = replace(self.operators[-1], outputs=written)
        return first if outputs == 1 else written

    def size(self, x, axis):
        shape = self.op("SHAPE", [x], (len(self.tensors[x].shape),), "int32", out_type="int32")
        ends = [axis], [axis + 1], [1]
        return self.op("STRIDED_SLICE", [shape, *ends], (), "int32", shrink_axis_mask=1)

    def pack(self, *sizes):
        count = len(sizes)
        return self.op("PACK", sizes, (count,), "int32", values_count=count)


def keras_style():
    """A convolution on an image of any size, flattened by a computed shape."""
    b = Dynamic()
    x = b.input("image", (-1, -1, -1, 3))
    x = b.op("CONV_2D", [x, b.weight("w", 4, 3, 3, 3), b.weight("b", 4)], 4, **WINDOW)
    area = b.op("MUL", [b.size(x, 1), b.size(x, 2)], (), "int32")
    x = b.op("RESHAPE", [x, b.pack(b.size(x, 0), area, b.ints("four", 4))], 3)
    count = b.op("CAST", [area], ())
    return b.model(b.op("DIV", [b.op("SUM", [x, [1]], 2), count], 2))


def assert_static_and_alike(model, *shapes):
    fixed = model.with_shapes({i.id: shape for i, shape in zip(model.inputs, shapes, strict=True)})
    sample = [noise(shape, 1)[0] for shape in shapes]
    before, after = model.run(sample).outputs, fixed.run(sample).outputs
    for info, expected, found in zip(fixed.outputs, before, after, strict=True):
        assert info.is_static and info.shape == expected.shape
        np.testing.assert_allclose(found, expected, atol=1e-5)
    return fixed


def test_shape_arithmetic_is_folded_away(tmp_path):
    fixed = assert_static_and_alike(keras_style(), (2, 9, 7, 3))
    assert fixed.operators.type.tolist() == ["CONV_2D", "RESHAPE", "SUM", "DIV"]
    assert fixed["pack"].values.tolist() == [2, 12, 4]
    assert set(fixed.changes.action) == {"resized", "folded", "removed"}
    fixed.save(tmp_path / "fixed.tflite")
    assert tl.open(tmp_path / "fixed.tflite").lint().query("severity != 'note'").empty


MOVES = [
    ("SQUEEZE", lambda x: [x], 3, {"squeeze_dims": (0,)}),
    ("EXPAND_DIMS", lambda x: [x, [-2]], 5, {}),
    ("UNPACK", lambda x: [x], 3, {"axis": -1, "num": 4, "outputs": 4}),
    ("SPLIT", lambda x: [[2], x], 4, {"num_splits": 2, "outputs": 2}),
    ("SPLIT_V", lambda x: [x, [1, -1], [1]], 4, {"num_splits": 2, "outputs": 2}),
    ("SLICE", lambda x: [x, [0, 1, 2, 0], [1, -1, 3, 2]], 4, {}),
    ("STRIDED_SLICE", lambda x: [x, [0, -1], [0, 0], [1, -2]], 4, {"ellipsis_mask": 1}),
    ("STRIDED_SLICE", lambda x: [x, [0, 0, 1], [0, 0, 9], [1, 1, 2]], 4,
     {"new_axis_mask": 1, "shrink_axis_mask": 2}),
    ("GATHER", lambda x: [x, [[0, 1, 1]]], 5, {"axis": 2}),
    ("GATHER_ND", lambda x: [x, [[0, 1], [0, 2]]], 3, {}),
    ("TILE", lambda x: [x, [2, 1, 3, 1]], 4, {}),
    ("MIRROR_PAD", lambda x: [x, [[0, 0], [1, 2], [0, 1], [0, 0]]], 4, {}),
    ("SPACE_TO_DEPTH", lambda x: [x], 4, {"block_size": 2}),
    ("DEPTH_TO_SPACE", lambda x: [x], 4, {"block_size": 2}),
    ("SPACE_TO_BATCH_ND", lambda x: [x, [2, 3], [[0, 0], [1, 0]]], 4, {}),
    ("RESIZE_BILINEAR", lambda x: [x, [3, 5]], 4, {}),
    ("MEAN", lambda x: [x, [1, -2]], 4, {"keep_dims": True}),
    ("TOPK_V2", lambda x: [x, [2]], 4, {"outputs": 2}),
]  # fmt: skip


def test_each_rule_gives_the_shape_that_litert_does():
    b, outputs = Dynamic(), []
    x = b.input("x", (-1, -1, -1, 4))
    for type, operands, rank, options in MOVES:
        outputs += np.ravel(b.op(type, operands(x), rank, **options)).tolist()
    b.update(outputs[-1], dtype=b.tensors[b.ints("", [0])].dtype)  # TOPK_V2's indices
    assert_static_and_alike(b.model(*outputs), (1, 6, 8, 4))


@pytest.mark.parametrize("type", ["ADD", "SUB", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "MINIMUM"])
def test_integer_arithmetic_rounds_as_the_runtime_does(type):
    b = Dynamic()
    x = b.input("x", (-1, -1))
    shape = b.op("SHAPE", [x], (2,), "int32", out_type="int32")
    result = b.op("CAST", [b.op(type, [shape, [-2, 3]], (2,), "int32")], (2,))
    fixed = assert_static_and_alike(b.model(b.op("MUL", [x, result], 2)), (7, 2))
    assert fixed.operators.type.tolist() == ["MUL"]


def test_an_output_that_is_a_shape_keeps_its_operator():
    b = Dynamic()
    x = b.input("x", (-1, 3))
    assert_static_and_alike(b.model(b.pack(b.size(x, 0), b.size(x, 1))), (5, 3))


def loop(grows):
    condition, body, main = Dynamic(), Dynamic(), Dynamic()
    for b in (condition, body, main):
        b.input("x", (-1, 2))
    total = condition.op("SUM", [0, [0, 1]], ())
    limit = condition.add_constant("limit", np.float32(100))
    condition.outputs = [condition.op("LESS", [total, limit], (), "bool")]
    size = body.op("ABS", [0], 2)
    body.outputs = [body.op("CONCATENATION" if grows else "ADD", [size, size], 2)]
    main.outputs = [main.add(replace(main.tensors[0], name="y"))]
    calls = {"cond_subgraph_index": 1, "body_subgraph_index": 2}
    main.operators.append(operator("WHILE", [0], main.outputs, **calls))
    return tl.Model(Graph("tflite", tuple(b.finish() for b in (main, condition, body)), version=3))


def test_shapes_pass_through_a_loop():
    assert assert_static_and_alike(loop(grows=False), (5, 2)).info((2, 0)).shape == (5, 2)


def test_a_shape_that_only_a_run_can_tell_stays_dynamic_and_says_so():
    with pytest.warns(tl.TensorlabWarning, match="keeps dynamic shapes, from 'y'"):
        fixed = loop(grows=True).with_shapes({"x": (5, 2)})
    assert fixed.outputs[0].shape_signature == (-1, 2)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"image": (1, 9, 9, 3)}, r"operator 2 \(RESHAPE\).*648 values do not fill.*with_batch"),
        ({"image": (1, 8, 8, 4)}, r"operator 0 \(CONV_2D\).*reads 3 channels of 4"),
        ({"image": (8, 8, 3)}, "has 4 axes"),
        ({"image": (-1, 8, 8, 3)}, "must be from 1"),
        ({"image": "1,8,8,3"}, "whole numbers"),
        ({"conv": (1, 8, 8, 8)}, "is not an input: those are 'image'"),
        ({"imgae": (1, 8, 8, 3)}, "Did you mean 'image'"),
        ((1, 8, 8, 3), "a dict such as"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(shapes, message):
    with pytest.raises(tl.TensorlabError, match=message):
        cnn().with_shapes(shapes)


def test_a_request_that_changes_nothing_says_so():
    with pytest.warns(tl.TensorlabWarning, match="has these shapes already"):
        assert cnn().with_shapes().changes.empty


def test_lint_reports_a_declared_shape_that_cannot_be_prepared():
    model = keras_style()
    (finding,) = model.lint().query("code == 'declared-shape'").itertuples()
    assert finding.name == "image" and "CONV_2D (operator 0)" in finding.message
    with pytest.raises(tl.UnsupportedError, match="window is larger than the image"):
        model.with_shapes()


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keras_style().save("any.tflite")
    for word in ("image=1,9,9,3", "1x9x9x3"):
        assert main(["with_shapes", "any.tflite", word, "-o", "fixed.tflite"]) == 0
        assert tl.open("fixed.tflite").info("conv_2d").shape == (1, 4, 4, 4)

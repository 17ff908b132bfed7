"""The quantizer, lint and the runtime go by one description of each target."""

import ast
from pathlib import Path

import pytest

import tensorlab as tl
from tensorlab._arrays.convert import to_data
from tensorlab._formats.flatbuffer.writer import write_model
from tensorlab._passes.editor import Editor
from tensorlab._runtime.support import find_obstacle
from tensorlab._targets import LITERT, TARGETS
from tests.builders import Builder
from tests.integer import grid, noise
from tests.passes.layers import LAYERS, layer, run_file, sqnr
from tests.targets.tiny import TINY

SCHEMES = ["int8", "int8/tensor", "uint8", "int4", "int2", "int4/block32", "float16"]


def errors(model, target=None):
    found = model.lint(target=target)
    return set(found.code[found.severity == "error"])


def test_only_the_descriptions_know_a_target_by_name():
    def is_a_target(node):
        return ast.unparse(node).removesuffix(".name").lower() in TARGETS and not (
            isinstance(node, ast.Name) and node.id.islower()
        )

    root, found = Path(tl.__file__).parent, []
    for path in root.rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        if "_targets" in path.parts or path.name == "micro.py":  # its kernels have the same name
            continue
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Constant) and node.value in TARGETS:
                found.append(source.splitlines()[node.lineno - 1].split(":")[0])
            if isinstance(node, ast.Compare) and "tensorlab._targets" in source:
                found += map(ast.unparse, filter(is_a_target, [node.left, *node.comparators]))
    assert set(found) == {"TARGET_OF"}  # each format's default, which tests nothing


def unless_refused(model, scheme, target, **options):
    try:
        yield model.quantize(scheme, target=target.name, **options)
    except tl.UnsupportedError:
        assert target.is_device


def everything_written(name, target):
    model = layer(name, target.format)
    for scheme in SCHEMES:
        for activations in (None, "dynamic"):
            yield from unless_refused(model, scheme, target, activations=activations)
    x = model.info("x")
    data = (
        noise(x.shape, 2)
        if x.dtype == "float32"
        else [[(noise(x.shape, 1)[0] > 0).astype(x.dtype)]]
    )
    ranges = model.calibrate(data)
    for activations, schemes in target.weights.items():
        has_kernel = activations in target.types(model._graph.subgraphs[0].operators[0])
        for scheme in schemes if has_kernel else ():
            yield from unless_refused(model, scheme, target, activations=activations, ranges=ranges)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", sorted({*LAYERS} - {"conv", "dense", "gather", "columns", "tied"}))
def test_lint_and_the_runtime_accept_what_the_quantizer_writes(name, target):
    for model in everything_written(name, TARGETS[target]):
        label = model.changes.reason.tolist()
        assert not errors(model), label
        if TARGETS[target].format == LITERT.format:
            assert find_obstacle(model._graph) is None, label


def odd_lookup(b):
    operands = [b.input("x", (20,), "int32"), b.weight("w", 9, 33)]  # even rows come out right
    return b.op("EMBEDDING_LOOKUP", operands, "y", (20, 33))


@pytest.mark.parametrize(
    ("build", "scheme", "is_read"),
    [
        (LAYERS["conv"], "int4/tensor", True),
        (LAYERS["conv"], "uint8/tensor", False),
        (LAYERS["grouped conv"], "int8/tensor", False),
        (LAYERS["depthwise"], "int4", False),
        (LAYERS["transposed"], "int8", True),
        (LAYERS["matmul"], "int8", True),
        (LAYERS["matmul"], "int4", False),
        (LAYERS["lookup"], "int16/tensor", False),
        (odd_lookup, "int8/tensor", True),
        (odd_lookup, "int4/tensor", False),
    ],
)
def test_weights_from_other_tools_are_judged_as_litert_runs_them(build, scheme, is_read, tmp_path):
    b = Builder()
    model = b.model(build(b))
    codes, path = model["w"].tl.quantize(scheme), tmp_path / "m.tflite"
    expected = run_file(model.replace({"w": codes.tl.real()}), path)
    editor = Editor(model._graph)
    editor.store(model.info("w").id, to_data(codes))
    with path.open("wb") as stream:  # `save` would put a decoder in
        write_model(editor.finish(), stream, "tflite")
    foreign = tl.open(path)
    try:
        is_right = sqnr(run_file(foreign, tmp_path / "n.tflite", xnnpack=False), expected) > 30
    except RuntimeError:
        is_right = False
    assert is_right == is_read
    assert errors(foreign) == (set() if is_read else {"weight-encoding"})
    assert (find_obstacle(foreign._graph) is None) == is_read


def test_a_third_target_drives_quantize_and_lint(monkeypatch):
    monkeypatch.setitem(TARGETS, TINY.name, TINY)
    b = Builder()
    dense = b.op("FULLY_CONNECTED", [b.input("x", (1, 8)), b.weight("w", 4, 8)], "dense", (1, 4))
    gate = b.op("LOGISTIC", [b.op("RELU", [dense], "relu", (1, 4))], "gate", (1, 4))
    wide = b.op("FULLY_CONNECTED", [gate, b.weight("v", 32, 4)], "wide", (1, 32))
    model = b.model(b.op("TANH", [wide], "y", (1, 32)))
    options = {"activations": "int8", "data": noise((1, 8), 4)}

    q = model.quantize(**options, target="tiny")
    assert q.info("w").quantization.granularity == "tensor"
    assert grid(q, "relu") == grid(q, "dense")
    assert grid(q, "gate") == ("int8", 1 / 128, -128)
    said = " ".join(q.changes.reason)
    assert "it has over 16 outputs" in said
    assert "target 'tiny' has no int8 kernel" in said
    assert errors(q) == {"float-island"}
    assert errors(q, "litert") == {"fixed-output"}

    # With `dense` as an output too, its range is not cut to that of the RELU.
    for_litert = b.model(*b.outputs, dense).quantize(**options, target="litert")
    assert errors(for_litert, "tiny") == {"weight-encoding", "fixed-output", "same-parameters"}
    with pytest.raises(tl.TensorlabError, match="'tiny' cannot run int4"):
        model.quantize("int4", **options, target="tiny")

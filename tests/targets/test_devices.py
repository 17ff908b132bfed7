"""Whole models, as a user makes them for a device."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._core.graph import Operator
from tensorlab._runtime.placement import kernels_for
from tensorlab._targets import TARGETS, Call
from tensorlab._targets.versions import release_of, version_of
from tests import corpus
from tests.builders import Builder, cnn
from tests.integer import KERNELS, litert, noise, reasons, sqnr
from tests.targets.runtimes import as_it_is, left_on_cpu, python_with, run_all
from tests.targets.specimens import encode, specimen

IMAGES, LABELS = tl.sample_data()


def saved(model, folder, suffix=None):
    model.save(path := folder / f"model.{suffix or TARGETS[model._graph.target].format}")
    return path


def accuracy(model, runtime, folder):
    """On held-out digits, or the refusal."""
    file, tensor = saved(model, folder).read_bytes(), model._graph.tensor((0, model.inputs[0].id))
    images = IMAGES[100:160, None]
    stored = encode(images, tensor.quant, tensor.dtype.name) if tensor.quant else images
    results = run_all(runtime, [(file, [image], 1) for image in stored])
    if isinstance(results[0], str):
        return results[0]
    return (np.reshape(results, (len(images), -1)).argmax(1) == LABELS[100:160]).mean()


def dense_over_time():
    b = Builder()
    operands = [b.input("x", (1, 6, 8)), b.weight("w", 4, 8), b.weight("b", 4)]
    y = b.op("FULLY_CONNECTED", operands, "dense", (1, 6, 4), keep_num_dims=True)
    return b.model(b.op("MEAN", [y, b.ints("time", [1])], "mean", (1, 4)))


def findings(model, code, target=None):
    return model.lint(target=target).query("code == @code")


@pytest.mark.filterwarnings("ignore::tensorlab.TensorlabWarning")
@pytest.mark.parametrize(
    ("device", "desktop", "options"),
    [
        ("onert", "one", {"activations": "uint8", "data": IMAGES[:100]}),
        ("onert", "litert", {"scheme": "int8/channel"}),
        ("tflm", "litert", {"scheme": "int8/channel"}),
    ],
)
def test_a_file_that_is_silently_wrong_there_is_reported_and_can_be_right(
    device, desktop, options, tmp_path
):
    usual, made = (tl.sample().quantize(**options, target=each) for each in (desktop, device))
    assert accuracy(usual, device, tmp_path) < 0.8 < 0.95 < accuracy(made, device, tmp_path)
    assert len(findings(usual, "wrong-result", device))
    if device in TARGETS[desktop].siblings:
        (message,) = findings(usual, "wrong-elsewhere").message
        assert message.startswith(f"{TARGETS[device].title} takes this file too")
    assert "error" not in set(made.lint().severity)


def test_hybrid_layers_are_right_on_onert(tmp_path):
    made = tl.sample().quantize("int8", activations="dynamic", target="onert")
    assert accuracy(made, "onert", tmp_path) > 0.95


def test_an_old_runtime_refuses_what_it_would_misread(tmp_path):
    m = tl.sample()
    hybrid = m.quantize("int8/channel", activations="dynamic", target="litert")
    assert "version '12'" in accuracy(hybrid, "tflite-runtime", tmp_path)
    assert tl.open(saved(hybrid, tmp_path)).metadata["min_runtime_version"][:7] == b"2.17.0\0"
    for scheme in ("int8/channel", "int8/tensor", "int4/channel"):
        for activations in (None, "dynamic", "int8", "int16"):
            data = IMAGES[:50] if activations in ("int8", "int16") else None
            q = m.quantize(scheme, activations=activations, data=data, target="litert")
            release = q.metadata["min_runtime_version"].rstrip(b"\0").decode().split(".")
            result = accuracy(q, "tflite-runtime", tmp_path)
            is_newer = tuple(map(int, release)) > (2, 14, 0)
            if not isinstance(result, str):
                assert not is_newer and result > 0.8, (scheme, activations)
            else:  # LiteRT's own rules do not tell this kernel from the older one with one scale
                assert is_newer or (scheme, activations) == ("int4/channel", "int8"), result


@pytest.mark.parametrize(
    ("name", "dtype", "version", "release"),
    [
        ("TRANSPOSE rank 5", "float32", 4, (2, 3, 0)),
        ("TRANSPOSE rank 6", "int16", 6, (2, 12, 0)),
        ("CONV_2D grouped", "int8", 6, (2, 9, 0)),
        ("DEPTHWISE_CONV_2D dilated", "float32", 2, (1, 12, 0)),
        ("FULLY_CONNECTED two operands", "int8", 6, (2, 1, 0)),
        ("GATHER batch", "int8", 5, (2, 5, 0)),
        ("STRIDED_SLICE new axis", "int8", 6, (2, 6, 0)),
        ("MUL coarse", "int8", 2, (1, 14, 0)),
        ("SQRT", "int8", 2, (2, 21, 0)),
    ],
)
def test_versions_as_litert_s_converter_gives_them(name, dtype, version, release):
    (subgraph,) = specimen(name, dtype).graph.subgraphs
    (op,) = subgraph.operators
    assert version_of(Call(op, subgraph.tensors)) == version
    assert release_of(op.type, version) == release


@pytest.mark.parametrize(
    "path", corpus.files("public/tflite/*_int8.tflite", "public/tflite/*_float.tflite")
)
def test_versions_agree_with_published_files(path):
    graph = tl.open(path)._graph
    needed = {}
    for subgraph in graph.subgraphs:
        for op in subgraph.operators:
            needed[op.code] = max(needed.get(op.code, 1), version_of(Call(op, subgraph.tensors)))
    assert {code: version for code, version in needed.items() if version != code.version} == {}


def test_samples_alone_ask_a_device_for_its_integers(tmp_path):
    made = {name: tl.sample().quantize(data=IMAGES[:50], target=name) for name in list(TARGETS)[2:]}
    types = {name: model.inputs[0].dtype for name, model in made.items()}
    assert types == {"tflm": "int8", "ethos-u": "int8", "onert": "uint8"}
    assert left_on_cpu([saved(made["ethos-u"], tmp_path).read_bytes()]) == [0]
    python_with("tflm")
    assert [kernels_for(model._graph) for model in made.values()] == ["tflm", "reference", None]


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        ("tflm", {"activations": "dynamic"}, "no hybrid kernels"),
        ("tflm", {"scheme": "float16"}, "no float16 kernel"),
        ("tflm", {"scheme": "int4"}, "no int4 kernel"),
        ("tflm", {"activations": "uint8", "data": IMAGES[:2]}, "no uint8 activations"),
        ("ethos-u", {"scheme": "int4", "data": IMAGES[:2]}, "cannot run int4"),
        ("onert", {"activations": "int16", "data": IMAGES[:2]}, "no int16 activations"),
    ],
)
def test_what_a_device_cannot_have_is_refused_by_name(target, options, words):
    with pytest.raises(tl.UnsupportedError, match=words):
        tl.sample().quantize(**options, target=target)


def test_the_cpu_s_share_is_said():
    with pytest.warns(tl.TensorlabWarning, match="1 of the 5 operators .* stay on the CPU"):
        q = cnn().quantize(data=noise((1, 8, 8, 3), 2), target="ethos-u", input_type="float32")
    (row,) = q.lint().itertuples()
    assert (row.code, "QUANTIZE" in row.message, "input_type" in row.fix) == ("on-cpu", True, True)


@pytest.mark.parametrize("target", ["litert", "tflm"])
def test_mixed_integer_types_never_pass_through_float(target, tmp_path):
    b = Builder()
    x = b.op("FULLY_CONNECTED", [b.input("x", (1, 16)), b.weight("w", 16, 16)], "dense", (1, 16))
    for kind in ("HARD_SWISH", "ELU", "GELU", "TANH"):
        x = b.op(kind, [x], kind.lower(), (1, 16))
    m, data = b.model(x), noise((1, 16), 8)
    wide = dict.fromkeys(["hard_swish", "elu", "gelu", "tanh"], "int16")
    q = m.quantize(
        activations="int8", data=data, overrides=wide, target=target, output_type="uint8"
    )
    assert "float32" not in {q.info(i).dtype for ids in q.operators.outputs for i in ids}
    assert [q.info(name).dtype for name in wide] == ["int16", "int8", "int16", "int16"]
    assert "no int16 kernel" in reasons(q, "fell back")["elu"]
    for kernels in KERNELS:
        assert sqnr(litert(m, [data[0]])[0], litert(q, [data[0]], kernels)[0]) > 25


def test_lowered_operators_are_calibrated_or_bounded():
    b = Builder()
    x = b.op("GELU", [b.input("x", (4, 64))], "gelu", (4, 64))
    m = b.model(b.op("RMS_NORM", [x, b.weight("gain", 64)], "y", (4, 64)), format="circle")
    data = noise((4, 64), 8)
    measured = m.quantize(activations="int16", data=data, target="tflm")
    bounded = m.quantize(activations="int16", ranges=m.calibrate(data), target="tflm")
    assert not reasons(measured, "kept") and set(reasons(measured, "lowered")) == {"gelu", "y"}
    assert any("needs data=" in reason for reason in reasons(bounded, "kept").values())
    for q in (measured, bounded):
        assert sqnr(m.run(data[0]).outputs[0], q.run(data[0]).outputs[0].tl.real().values) > 40


@pytest.mark.filterwarnings("ignore::tensorlab.TensorlabWarning")
def test_onert_gets_a_fixed_batch_and_buffers_inside(tmp_path):
    b = Builder()
    x = b.input("x", (1, 16), shape_signature=(-1, 16))
    y = b.op("FULLY_CONNECTED", [x, b.weight("w", 4, 16), b.weight("b", 4)], "y", (1, 4))
    m = tl.Model(replace(b.graph(y, format="circle"), outside_buffers=True))
    assert set(m.lint(target="onert").code) == {"dynamic-input", "outside-buffers"}
    q = m.quantize(data=noise((1, 16), 4), target="onert", input_type="float32")
    files = [as_it_is(m._graph), saved(q, tmp_path).read_bytes()]
    before, after = run_all("onert", [(file, [noise((1, 16), 1)[0]], 1) for file in files])
    assert isinstance(before, str) and not isinstance(after, str) and q.lint().empty


def faulty(format):
    b = Builder()
    operands = [b.input("x", (1, 4, 4, 2)), b.weight("w", 3, 1, 1, 2)]
    conv = b.op("CONV_2D", operands, "conv", (1, 4, 4, 3), stride_w=1, stride_h=1)
    y = b.op("ABS", [conv], "y", (1, 4, 4, 3))
    b.operators[-1] = Operator("CUSTOM", (conv,), (y,), custom_code="Erf")
    return b.model(y, format=format)


def test_saving_mends_what_a_run_mends(tmp_path):
    m, x = faulty("circle"), noise((1, 4, 4, 2), 1)[0]
    with pytest.warns(tl.TensorlabWarning, match="needs a bias.* and 1 more.* mended"):
        file = saved(m, tmp_path, "tflite").read_bytes()
    ((got,),) = run_all("xnnpack", [(file, [x], 1)])
    np.testing.assert_allclose(got, m.run(x).outputs[0], atol=1e-6)


def test_a_tflite_file_that_is_only_copied_keeps_its_faults_with_a_warning(tmp_path):
    with pytest.warns(tl.TensorlabWarning, match="saved as it is"):
        copy = tl.open(saved(faulty("tflite"), tmp_path))
    assert copy.operators.type.tolist() == ["CONV_2D", "CUSTOM:Erf"]
    assert findings(copy, "unsupported-operator").name.tolist() == ["conv", "y"]


def test_saving_warns_of_what_only_a_simulation_runs(tmp_path):
    q = tl.open(saved(tl.sample().quantize(activations="uint8", data=IMAGES[:2]), tmp_path))
    with pytest.warns(tl.TensorlabWarning, match="LiteRT cannot run CONV_2D"):
        saved(q, tmp_path, "tflite")


def test_one_s_importer_gets_a_logarithm_in_float():
    b = Builder()
    q = b.model(b.op("LOG", [b.input("x", (1, 8))], "y", (1, 8)), format="circle").quantize(
        activations="uint8", ranges={"x": (1, 2), "y": (0, 1)}
    )
    assert q.operators.type.tolist() == ["DEQUANTIZE", "LOG", "QUANTIZE"]


@pytest.mark.filterwarnings("ignore::tensorlab.TensorlabWarning")
@pytest.mark.parametrize("given", ["data", "ranges", "weights", "dynamic"])
def test_on_onert_a_dense_layer_keeps_its_axes(given, tmp_path):
    model, x = dense_over_time(), np.random.default_rng(0).normal(size=(1, 6, 8)).astype("float32")
    assert "keep_num_dims" in findings(model, "wrong-result", "onert").message.item()
    options = {"data": [x], "ranges": model.calibrate([x]), "activations": "dynamic"}
    name = "activations" if given == "dynamic" else given
    chosen = {name: options[name]} if name in options else {"scheme": "int8"}
    if given in ("data", "ranges"):
        chosen |= {"input_type": "float32", "output_type": "float32"}
    small = model.quantize(target="onert", **chosen)
    assert small.info("w").dtype in ("int8", "uint8")
    ((got,),) = run_all("onert", [(saved(small, tmp_path).read_bytes(), [x], 1)])
    np.testing.assert_allclose(got, model.run(x)["mean"], atol=0.03)


def test_a_lowered_transposed_convolution_gets_a_bias(tmp_path):
    b = Builder()
    operands = [
        b.ints("shape", [1, 9, 9, 4]),
        b.weight("w", 4, 3, 3, 4),
        b.input("x", (1, 3, 3, 4)),
    ]
    model = b.model(b.op("TRANSPOSE_CONV", operands, "y", (1, 9, 9, 4), stride_h=3, stride_w=3))
    with warnings.catch_warnings(action="ignore"):  # that so small a model grows
        small = model.quantize(data=noise((1, 3, 3, 4), 1), target="ethos-u")
    with warnings.catch_warnings(action="error"):
        assert "CONV_2D" in tl.open(saved(small, tmp_path)).operators.type.tolist()


def dilated_by_hand(activation):
    """As TensorFlow spells a dilated convolution."""
    b = Builder()
    block, options = b.ints("block", [2, 2]), {"fused_activation_function": activation}
    x = [b.input("x", (1, 8, 8, 4)), block, b.ints("padding", [[2, 2], [2, 2]])]
    x = [b.op("SPACE_TO_BATCH_ND", x, "apart", (4, 6, 6, 4)), b.weight("w", 4, 3, 3, 4)]
    options |= {"stride_h": 1, "stride_w": 1, "padding": "VALID"}
    x = b.op("CONV_2D", [*x, b.weight("b", 4)], "conv", (4, 4, 4, 4), **options)
    x = [x, block, b.ints("crops", [[0, 0], [0, 0]])]
    return b.model(b.op("BATCH_TO_SPACE_ND", x, "y", (1, 8, 8, 4)))


@pytest.mark.filterwarnings("ignore::tensorlab.TensorlabWarning")
def test_vela_merges_a_dilation_that_is_spelt_out(tmp_path):
    models = [
        dilated_by_hand(activation).quantize(
            activations="int8", data=noise((1, 8, 8, 4), 1), target=target
        )
        for activation, target in [("NONE", "litert"), ("NONE", "ethos-u"), ("RELU", "ethos-u")]
    ]
    ours = [(m.cost(target="ethos-u").runs_on != "npu").sum() for m in models]
    assert ours == left_on_cpu([saved(m, tmp_path).read_bytes() for m in models]) == [0, 0, 2]
    assert findings(models[0], "wrong-result", "ethos-u").empty


@pytest.mark.filterwarnings("ignore::tensorlab.TensorlabWarning")
def test_onert_gets_no_hybrid_convolution_of_a_batch(tmp_path):
    model, x = dilated_by_hand("NONE"), np.linspace(-1, 1, 256, dtype="float32").reshape(1, 8, 8, 4)
    small, foreign = (model.quantize(activations="dynamic", target=t) for t in ("onert", "litert"))
    ((got,),) = run_all("onert", [(saved(small, tmp_path).read_bytes(), [x], 1)])
    np.testing.assert_allclose(got, model.run(x)["y"], atol=0.03)
    assert len(findings(foreign, "weight-encoding", "onert")) == 1  # it crashes in most runs
    assert "error" not in set(small.lint().severity)

"""No false alarms: on real files, and on what we quantize."""

import pytest

import tensorlab as tl
from tests import corpus

pytestmark = pytest.mark.filterwarnings("ignore::tensorlab.TensorlabWarning")

BROKEN = {
    # A (1, 3, 3, 3) filter lies in a buffer of 1,728 bytes.
    "editor_test": {"damaged-tensor"},
    # The float32 bias has one byte.
    "hybrid_conv_2d": {"damaged-tensor"},
    # Vectors of biases claim axis 3.
    "person_detect": {"scale-axis"},
    # An editor lost adj_x, so a (2, 3) matrix multiplies a (2, 3) one.
    "while_000_edited": {"operand-shapes"},
    # Custom operators that LiteRT does not have.
    "audio_preprocessor_custom": {"unsupported-operator"},
    "sparse_tensor": {"unsupported-operator"},
    "wiki40b_lm_en": {"unsupported-operator"},
    # The rest are kernel tests with made-up parameters. This int8 filter has the zero point 223.
    "depthwiseconv2d_int8": {"zero-point-range", "zero-point-nonzero", "bias-scale"},
    # The filter's scales run along W, and the bias's is 962 times too large.
    "s8_conv_2d": {"scale-axis", "bias-scale"},
    # int16 activations with the zero point 128.
    "luci_slice_int16": {"zero-point-nonzero"},
    # Integer biases without a scale.
    "luci_fully_connected_u8": {"bias-scale"},
    "s16_fully_connected": {"bias-scale"},
}


def errors(model, **options):
    return set(model.lint(**options).query("severity == 'error'").code)


@pytest.mark.parametrize("path", corpus.models())
def test_only_broken_models_have_errors(path):
    assert errors(tl.open(path)) == BROKEN.get(path.stem, set())


@corpus.needs_corpus
def test_suspicions_on_real_models():
    def lint(name):
        return tl.open(corpus.ROOT / "public" / "tflite" / f"{name}.tflite").lint()

    dead = lint("vww_int8").query("code == 'dead-channels'").message
    assert sum(int(message.split()[0]) for message in dead) == 971
    assert lint("kws_hybrid").code.tolist() == ["quantized-weights"]
    assert errors(tl.open(corpus.ROOT / "made/tiny/cnn_uint8.circle"), target="litert") >= {
        "weight-encoding"
    }


@pytest.mark.parametrize("target", ["litert", "one"])
@pytest.mark.parametrize(
    "scheme", ["int8", "uint8/tensor", "int4/block32", "int16", "float16", "q4_0"]
)
def test_our_quantized_weights_have_no_errors(scheme, target):
    assert not errors(tl.sample().quantize(scheme, target=target), target=target)


@pytest.mark.parametrize(
    ("activations", "target", "suffix"),
    [
        ("dynamic", "litert", "tflite"),
        ("int8", "litert", "tflite"),
        ("int16", "litert", "tflite"),
        ("uint8", "one", "circle"),
        ("int16", "one", "circle"),
    ],
)
def test_our_integer_models_have_no_errors(activations, target, suffix, tmp_path):
    options = {"scheme": "int8"} if activations == "dynamic" else {"data": tl.sample_data()[0][:4]}
    model = tl.sample().quantize(activations=activations, target=target, **options)
    model.save(tmp_path / f"small.{suffix}")
    assert not errors(model)
    assert not errors(tl.open(tmp_path / f"small.{suffix}"))

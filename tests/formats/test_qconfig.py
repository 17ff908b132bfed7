import json

import pytest

import tensorlab as tl
from tests.builders import cnn
from tests.integer import noise

WIDE = {"dtype": "int16", "granularity": "channel"}


@pytest.fixture(scope="module")
def quantize():
    ranges = cnn("circle").calibrate(noise((1, 8, 8, 3), 2))
    return lambda *scheme, **options: cnn("circle").quantize(*scheme, ranges=ranges, **options)


def test_a_written_config_gives_the_same_model(quantize, tmp_path):
    overrides = {"conv": "int16", "logits": "uint8/channel"}
    mixed = quantize("uint8/tensor", activations="uint8", overrides=overrides)
    mixed.save(tmp_path / "mixed.circle")
    config = tl.open(tmp_path / "mixed.circle").to_qconfig(tmp_path / "qconf.json")
    assert config == json.loads((tmp_path / "qconf.json").read_text())
    assert config == {
        "default_quantization_dtype": "uint8",
        "default_granularity": "layer",
        "layers": [
            {"name": "conv", **WIDE},
            {"name": "logits", "dtype": "uint8", "granularity": "channel"},
        ],
    }
    quantize(overrides=tmp_path / "qconf.json").save(tmp_path / "again.circle")
    assert (tmp_path / "again.circle").read_bytes() == (tmp_path / "mixed.circle").read_bytes()


def test_the_default_is_the_type_of_the_edges_even_if_no_layer_has_it(quantize):
    mixed = quantize("uint8", activations="uint8", overrides={"*": "int16"})
    config = mixed.to_qconfig()
    assert (config["default_quantization_dtype"], len(config["layers"])) == ("uint8", 4)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_lists_of_names_and_alternates(quantize, tmp_path, encoding):
    layer = {"names": ["absent"], "alternate": {"a": ["gone"], "b": ["conv", "flat"]}, **WIDE}
    text = json.dumps({"layers": [layer]}, indent=1)
    (tmp_path / "q.json").write_text(text, encoding, newline="\r\n")
    q = quantize("uint8", activations="uint8", overrides=str(tmp_path / "q.json"))
    assert [q.info(name).dtype for name in ("conv", "depthwise", "flat")] == [
        "int16", "uint8", "int16",
    ]  # fmt: skip


def test_the_configs_default_wins_and_says_so(quantize):
    with pytest.warns(tl.TensorlabWarning, match="replaces"):
        q = quantize(
            "uint8", activations="uint8", overrides={"default_quantization_dtype": "int16"}
        )
    assert q.info("conv").dtype == "int16"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "q.json: it is not valid JSON at line 1"),
        ("[]", "q.json: expected an object"),
        ({"layers": [3]}, "list of objects"),
        ({"layers": [WIDE]}, 'needs a "name"'),
        ({"layers": [{"name": "conv", "dtype": "int8"}]}, '"dtype" must be uint8 or int16'),
        ({"layers": [{"name": "conv", "dtype": "int16"}]}, '"granularity" must be'),
        ({"layers": [{"name": "conv", **WIDE, "granularity": "layer"}]}, "use int16/channel"),
        ({"layers": [{"names": ["conv", "conv"], **WIDE}]}, "listed twice"),
        ({"layers": [{"name": "con*", **WIDE}]}, "no tensor named"),
    ],
)
def test_a_bad_config_is_refused(quantize, tmp_path, text, message):
    (tmp_path / "q.json").write_text(text if isinstance(text, str) else json.dumps(text))
    with pytest.raises(tl.TensorlabError, match=message):
        quantize("uint8", activations="uint8", overrides=tmp_path / "q.json")


def test_what_a_config_cannot_say(quantize):
    for model in (cnn(), quantize("int8", activations="int16", target="litert")):
        with pytest.raises(tl.TensorlabError, match="target='one'"):
            model.to_qconfig()
    with pytest.warns(tl.TensorlabWarning, match="cannot keep a layer float.*conv"):
        quantize("uint8", activations="uint8", overrides={"conv": None}).to_qconfig()

import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorlab as tl
from tensorlab._core.schemes import KINDS


@pytest.mark.parametrize(
    ("text", "full"),
    [
        ("int8", "int8/channel/sym/minmax"),
        ("uint8/tensor", "uint8/tensor/asym/minmax"),
        (" INT4 / mse / block032 ", "int4/block32/sym/mse"),
        ("int8/asym/percentile99.90", "int8/channel/asym/percentile99.9"),
        ("uint3/sym/percentile", "uint3/channel/sym/percentile99.99"),
        ("int4/block32/gptq", "int4/block32/sym/gptq"),
        ("float16", "float16"),
        ("float8_e4m3fn/channel", "float8/channel/sym/minmax"),
        ("ggml_q4_0/block32", "q4_0"),
        ("binary", "binary/channel/sym/mse"),
    ],
)
def test_spelling(text, full):
    assert str(tl.Scheme(text)) == full
    assert tl.Scheme(text) == tl.Scheme.parse(full)


def test_every_kind_reads_back():
    for name in KINDS:
        scheme = tl.Scheme(name)
        assert {tl.Scheme(str(scheme)), pickle.loads(pickle.dumps(scheme))} == {scheme}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("int17", "int2 to int16"),
        ("", "unknown type"),
        ("int8/chanel", "Did you mean 'channel'"),
        ("int8/tensor/channel", "both give the granularity"),
        ("int4/block0", "at least 2"),
        ("int8/percentile101", "at most 100"),
        ("int8/none", "channel or tensor or block32"),
        ("q4_0/block64", "is block32"),
        ("float16/mse", "method of float16"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(tl.ArgumentError, match=message):
        tl.Scheme(text)


WORDS = [*KINDS, "tensor", "block", "block7", "sym", "asym", "mse", "percentile", "percentile50.5"]


@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=4), max_size=3).map("/".join))
def test_any_text_parses_or_is_refused(text):
    try:
        scheme = tl.Scheme(text)
    except tl.ArgumentError:
        return
    assert tl.Scheme(str(scheme)) == scheme


def test_keywords_change_a_scheme():
    assert tl.Scheme(tl.Scheme("uint4/block32"), method="mse") == tl.Scheme("uint4/block32/mse")
    with pytest.raises(tl.ArgumentError, match="True or False"):
        tl.Scheme("int8", symmetric="asym")

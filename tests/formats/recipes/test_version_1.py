"""A recipe that the first release wrote, with each of its extensions, keeps its meaning."""

import json
from pathlib import Path

import pytest

import tensorlab as tl

VERSION_1 = Path(__file__).with_name("version_1.recipe")


def test_the_model_and_its_tensors():
    m = tl.from_recipe(VERSION_1)
    assert (m.format, m.version, m._graph.description) == ("tflite", 4, "every extension")
    assert m._graph.subgraphs[0].name is None
    assert m._graph.tensor((0, 0)).has_rank
    assert m["w"].tl.real().values.tolist() == [[7, -3, 3.5, 1]]
    first, second = m._graph.tensor((0, 3)), m._graph.tensor((0, 4))
    assert first.name == second.name == "i" and first.data is second.data


def test_the_operators():
    m = tl.from_recipe(VERSION_1)
    _, custom, add, mul = m._graph.subgraphs[0].operators
    assert json.loads(m.operators.options[0]) == {"axis": 1, "batch_dims": 1}
    assert (custom.custom_options, custom.intermediates) == (b"\x01\xff", (6,))
    assert custom.mutating_inputs == (True, False, False)
    assert (add.options_table, add.options, mul.options_table) == ("AddOptions", None, None)


def test_a_newer_version_is_refused():
    with pytest.raises(tl.FormatError, match="newer tensorlab"):
        tl.from_recipe(VERSION_1.read_text().replace("extensions: 1", "extensions: 2"))

"""Plan files, as we write them and as people leave them."""

import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorlab as tl

VERSION_1 = Path(__file__).with_name("plan_version_1.json")
TEXT = VERSION_1.read_text()


def read(tmp_path, text):
    path = tmp_path / "plan.json"
    path.write_bytes(text.encode())
    return tl.read_plan(path)


def types(model):
    weights = model.tensors.query("role == 'weight'")
    return dict(zip(weights.name, weights.dtype, strict=True))


def test_version_1_still_reads_applies_and_writes_back(tmp_path):
    plan = tl.read_plan(VERSION_1)
    assert (plan.metric, len(plan.table), plan.frontier.chosen.sum()) == ("kl", 5, 1)
    assert plan.nbytes <= 50_000 and 0 < plan.measured < 0.01
    assert types(tl.sample().quantize(plan))["hidden/weight"] == "int4"
    plan.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == TEXT
    json.loads(TEXT, parse_constant=pytest.fail)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        json.dumps(json.loads(TEXT), sort_keys=True, indent="\t"),
        TEXT.replace("int4/channel/sym/minmax", " INT4 ").replace("50000", "5e4"),
        TEXT.replace('"version"', '"comment": "for the small board", "version"'),
    ],
    ids=["windows", "reformatted", "respelled", "commented"],
)
def test_edits_that_change_no_choice_keep_the_measurements(text, tmp_path):
    plan, clean = read(tmp_path, text), tl.read_plan(VERSION_1)
    pd.testing.assert_frame_equal(plan.table, clean.table)
    assert repr(plan) == repr(clean)


def test_an_edited_choice_applies_and_voids_the_measurements(tmp_path):
    plan = read(tmp_path, TEXT.replace("int4/channel/sym/minmax", "int8"))
    assert plan.measured is plan.predicted is plan.nbytes is None
    assert plan.table.sqnr.isna().all() and plan.frontier.empty and "not measured" in repr(plan)
    with pytest.warns(tl.TensorlabWarning, match="over the plan's max_bytes"):
        assert types(tl.sample().quantize(plan))["hidden/weight"] == "int8"


def written(*weights):
    return json.dumps({"format": "tensorlab-plan", "version": 1, "weights": weights})


def test_a_name_beats_an_id_and_an_id_alone_will_do(tmp_path):
    m = tl.sample()
    text = written(
        {"name": "logits/weight", "id": 0, "scheme": "int8"},
        {"id": m.info("conv/weight").id, "scheme": "float16"},
        {"name": "hidden/weight", "scheme": None},
    )
    changed = {n: t for n, t in types(m.quantize(read(tmp_path, text))).items() if t != "float32"}
    assert changed == {"logits/weight": "int8", "conv/weight": "float16"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON at line 1"),
        (TEXT.replace('"version": 1,', '"version": 1'), "line 4, column 3"),
        ("[]", "not a plan"),
        (TEXT.replace('"version": 1', '"version": 2'), "upgrade tensorlab"),
        (TEXT.replace('"target"', '"traget"'), "Did you mean 'target'"),
        (TEXT.replace('"target": "one"', '"target": "one", "target": "litert"'), "given twice"),
        (TEXT.replace("50000", '"50kB"'), '"max_bytes" must be a whole number, not "50kB"'),
        (TEXT.replace("50000", "Infinity"), "must be a whole number"),
        (TEXT.replace('"kernels"', '"k"'), "delete them"),
        (written({"name": "w", "scheme": "int44"}), r"entry 1 .* \('w'\): scheme 'int44'"),
        (written({"name": "w"}), 'needs a "scheme"'),
        (written({"scheme": "int8"}), 'needs a "name" or an "id"'),
        (written({"id": True, "scheme": "int8"}), "whole number"),
        (written("w"), "must look like"),
        ("[" * 100_000, "nested beyond the limit of 32"),
    ],
    ids=lambda value: value[:24],
)
def test_mistakes_are_named(text, message, tmp_path):
    with pytest.raises(tl.FormatError, match=f"plan.json.*{message}"):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["hiden/weight"], "Did you mean 'hidden/weight'"),
        (["hidden"], "not a weight"),
        (["conv/weight"] * 2, "twice"),
    ],
)
def test_entries_that_do_not_fit_the_model_are_named(names, message, tmp_path):
    plan = read(tmp_path, written(*({"name": name, "scheme": "int8"} for name in names)))
    with pytest.raises(tl.TensorlabError, match=message):
        tl.sample().quantize(plan)


_SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
_VALUES = _SCALARS | st.lists(_SCALARS, max_size=3) | st.dictionaries(st.text(max_size=2), _SCALARS)


@given(st.data())
def test_any_value_anywhere_is_read_or_refused(tmp_path_factory, data):
    document = json.loads(TEXT)
    places = [document, document["weights"][0], document["results"]]
    place = data.draw(st.sampled_from(places))
    place[data.draw(st.sampled_from(sorted(place)))] = data.draw(_VALUES)
    try:
        assert repr(read(tmp_path_factory.getbasetemp(), json.dumps(document))).startswith("Plan")
    except tl.FormatError as error:
        assert "plan.json" in str(error)

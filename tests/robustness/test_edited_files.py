"""Descriptions and tables after a person has been at them."""

import json
import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tensorlab as tl
from tensorlab._formats.tables import export_table, read_table

DIGITS = tl.sample_data()[0][:2]
RAW = {"dtype": "int8", "shape": [2, 3]}


def described(folder, text):
    (folder / "x.bin").write_bytes(bytes(range(6)))
    (folder / "x.bin.json").write_bytes(text.encode())
    return tl.read_dump(folder / "x.bin")


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ({"dtype": "int8"}, "lacks 'shape'"),
        (RAW | {"tensorlab": "1"}, "must be a number"),
        (RAW | {"shape": 6}, "'shape' must be a list of sizes"),
        (RAW | {"dtype": "INT8"}, "Did you mean 'int8'"),
        (RAW | {"quantisation": {"scale": 2}}, "did you mean 'quantization'"),
        (RAW | {"byteorder": "big"}, "did you mean 'byte_order'"),
        (RAW | {"quantization": 0.5}, "'quantization' must be an object"),
        (RAW | {"quantization": {"scale": "0,5"}}, "'scale' must hold numbers"),
        (RAW | {"quantization": {"scale": [1, None], "axis": 0}}, "'scale' must hold numbers"),
        (RAW | {"quantization": {"scale": 1, "zero_point": 1.5}}, "'zero_point' must hold whole"),
        (RAW | {"quantization": {"scale": [1, 2], "axis": 0.5}}, "'axis' must hold whole"),
        (RAW | {"dims": ["O", "I"], "layout": "IO"}, "keep one of them"),
        ('{"dtype": "int8",\n"shape": [6],}', "not valid JSON at line 2"),
        ('{"dtype": "int8", "dtype": "uint8", "shape": [6]}', "'dtype' is given twice"),
        ('{"notes": ' + "[" * 40 + "]" * 40 + "}", "nested beyond the limit of 32"),
    ],
)
def test_a_slip_in_a_description_is_named(facts, message, tmp_path):
    with pytest.raises(tl.FormatError, match=rf"x\.bin.*{re.escape(message)}"):
        described(tmp_path, facts if isinstance(facts, str) else json.dumps(facts))


def test_a_description_from_notepad_with_a_remark_reads(tmp_path):
    grid = {"scale": 0.5, "zero_point": 1.0}
    facts = RAW | {"shape": [2.0, 3.0], "quantization": grid, "comment": "board 2"}
    text = "\ufeff" + json.dumps(facts, indent=1).replace("\n", "\r\n")
    with pytest.warns(tl.TensorlabWarning, match="'comment' was passed over"):
        found = described(tmp_path, text)
    np.testing.assert_array_equal(found.tl.real(), (np.arange(6).reshape(2, 3) - 1) / 2)


def test_an_empty_column_of_labels_is_not_replaced_by_another(tmp_path):
    (path := tmp_path / "labels.csv").write_text("sample,label\n0,\n1,\n")
    with pytest.raises(tl.FormatError, match="line 2: there is no label"):
        tl.evaluate(tl.sample(), DIGITS, labels=path)


def Gap(reference, outputs):
    return float(np.abs(np.asarray(reference) - np.asarray(outputs)).max())


@cache
def measured(metric="sqnr"):
    return tl.sample().sensitivity(DIGITS, ["int4", "int8"], metric=metric)


def planned(table, metric="sqnr"):
    return tl.sample().plan(DIGITS, max_bytes=60_000, sensitivity=table, metric=metric).table


def test_a_table_from_a_german_spreadsheet_gives_the_same_plan(tmp_path):
    nbytes = [f"{count:,}".replace(",", ".") for count in measured().nbytes]
    text = measured().assign(nbytes=nbytes).to_csv(sep=";", decimal=",", index=False)
    (path := tmp_path / "s.csv").write_text(f"Messung\n\n{text};;\n", "utf-8-sig")
    pd.testing.assert_frame_equal(planned(read_table(path)), planned(measured()))


def test_a_table_with_no_rows_is_refused():
    with pytest.raises(tl.TensorlabError, match=r"no weight .* was measured"):
        planned(measured()[:0])


def test_a_metric_with_capitals_reads_back(tmp_path):
    export_table(measured(Gap), path := Path(tmp_path, "s.csv"))
    pd.testing.assert_frame_equal(planned(read_table(path), Gap), planned(measured(Gap), Gap))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t: t.assign(sqnr="12 dB"), "row 1 .*sqnr is '12 dB', not a number"),
        (lambda t: t.assign(nbytes=t.nbytes.where(t.index != 1)), "row 2 .*nbytes is empty"),
        (lambda t: t.assign(id=t.id + 0.5), "row 1 .*not a whole number"),
        (lambda t: t.assign(scheme="int44"), "row 1 .*int44"),
        (lambda t: pd.concat([t[:1], t.assign(sqnr=3.0)]), "row 2 .*an earlier row"),
    ],
)
def test_a_slip_in_a_sensitivity_table_is_named(edit, message):
    with pytest.raises(tl.TensorlabError, match=message):
        planned(edit(measured()))

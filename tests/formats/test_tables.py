import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorlab as tl
from tensorlab._formats.tables import export_table, read_table

TABLE = pd.DataFrame({"id": [3, 4], "name": ["a,b;c", "007"], "min": [-1.25e-17, 0.1]})


@pytest.mark.parametrize("suffix", [".csv", ".json", ".parquet", ".XLSX"])
def test_round_trip(tmp_path, suffix):
    export_table(TABLE, tmp_path / f"t{suffix}")
    pd.testing.assert_frame_equal(read_table(tmp_path / f"t{suffix}"), TABLE, check_exact=True)


@pytest.mark.filterwarnings("ignore::tensorlab.TensorlabWarning")
@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_odd_names_come_back(tmp_path, suffix):
    names = ["", "NA", "=1+1", "'quoted'"]
    export_table(pd.DataFrame({"id": range(4), "name": names}), tmp_path / f"t{suffix}")
    assert read_table(tmp_path / f"t{suffix}")["name"].tolist() == names


def test_a_workbook_holds_names_as_text(tmp_path):
    export_table(pd.DataFrame({"name": ["=1+1", "#N/A", "bell\x07"]}), tmp_path / "t.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"][1:]
    assert [(c.value, c.data_type) for c in cells] == [
        ("=1+1", "s"),
        ("#N/A", "s"),
        ("bell\\x07", "s"),
    ]


def test_csv_disarms_formulas_and_says_so(tmp_path):
    frame = pd.DataFrame({"name": ["=1+1", "@x", "a\r=2"], "min": [-1, -2, -3]})
    with pytest.warns(tl.TensorlabWarning, match="2 cell"):
        export_table(frame, tmp_path / "t.csv")
    expected = b"name,min\r\n'=1+1,-1\r\n'@x,-2\r\n\"a\r=2\",-3\r\n"
    assert (tmp_path / "t.csv").read_bytes() == expected


def test_json_is_strict(tmp_path):
    frame = pd.DataFrame({"sqnr": [np.inf, np.nan], "zeros": pd.array([1, None], "Int64")})
    export_table(frame, tmp_path / "t.json")
    assert json.loads((tmp_path / "t.json").read_text()) == [
        {"sqnr": "inf", "zeros": 1},
        {"sqnr": None, "zeros": None},
    ]


def test_a_csv_saved_by_a_european_spreadsheet(tmp_path):
    text = '\ufeffID;name;Min \r\n3;"a,b;c";-1,25E-17\r\n4;007;0,1\r\n;;\r\n'
    (tmp_path / "t.csv").write_bytes(text.encode())
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.csv"), TABLE, check_dtype=False)


@pytest.mark.parametrize("suffix", [".csv", ".json", ".parquet", ".xlsx"])
def test_an_empty_file_is_named(tmp_path, suffix):
    (tmp_path / f"t{suffix}").touch()
    with pytest.raises(tl.FormatError, match=f"t{suffix}"):
        read_table(tmp_path / f"t{suffix}")


def test_an_unknown_suffix_writes_nothing(tmp_path):
    with pytest.raises(tl.ArgumentError, match=r"\.xlsx"):
        export_table(TABLE, tmp_path / "t.xls")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "text",
    [
        "Ranges of net.circle\n\nid,name,max\n3,a,1234.5\n\n4,b,-2\n",
        'sep=,\nid,name,max,\n3,a,"1,234.5",\n4,b,\u22122,\n',
        "id\tname\tmax\n3\ta\t1.234,5\nid\tname\tmax\n4\tb\t-2\n",
        " ID ; Name ; Max \n 3 ; a ; 1 234,5 \n 4 ; b ; -2,000 \n",
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    found = read_table(tmp_path / "t.csv").to_dict("list")
    assert found == {"id": [3, 4], "name": ["a", "b"], "max": [1234.5, -2]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id;max\n3;1,234\n", "line 2, column max: '1,234' could be 1234 or 1.234"),
        ("id,max\n3,1\n4,#REF!\n", "line 3, column max: '#REF!' is not a number"),
        ("id,name,max\n3,a,1,5\n", "line 2: there are more cells than titles"),
        ("id,max,Max\n3,1,2\n", "two columns are titled 'max'"),
    ],
)
def test_what_is_unclear_is_named(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(tl.FormatError, match=message):
        read_table(tmp_path / "t.csv")


@pytest.mark.filterwarnings("ignore::tensorlab.TensorlabWarning")
@given(
    st.lists(
        st.tuples(
            st.text(" ,;\t\"'=#|\na1", max_size=5), st.floats(allow_nan=False), st.booleans()
        ),
        min_size=1,
        max_size=4,
    )
)
def test_whatever_is_written_reads_back(tmp_path, rows):
    frame = pd.DataFrame(rows, columns=["name", "min", "infinite"])
    export_table(frame, tmp_path / "t.csv")
    assert read_table(tmp_path / "t.csv").to_dict("list") == frame.to_dict("list")

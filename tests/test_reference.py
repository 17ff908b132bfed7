"""docs/reference.md is current, and leaves out no public name."""

import runpy
from pathlib import Path

import pytest
import xarray as xr

import tensorlab as tl

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "reference.md").read_text("utf-8")


def test_the_page_is_current():
    generated = runpy.run_path(str(ROOT / "scripts" / "make_reference.py"))["reference"]()
    assert generated == PAGE, "docs/reference.md is stale: run `python scripts/make_reference.py`"


@pytest.mark.parametrize("name", tl.__all__)
def test_each_top_name_is_there(name):
    assert f"`tl.{name}`" in PAGE or f"\n## {name}\n" in PAGE


@pytest.mark.parametrize(
    ("prefix", "owner"),
    [
        ("Model", tl.Model),
        ("DataArray.tl", xr.DataArray.tl),
        ("Plan", tl.Plan),
        ("Trace", tl.Trace),
    ],
)
def test_each_member_is_there(prefix, owner):
    names = [name for name in dir(owner) if not name.startswith("_")]
    assert [name for name in names if f"### `{prefix}.{name}`" not in PAGE] == []

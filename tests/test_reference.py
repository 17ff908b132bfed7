"""docs/reference.md is current, and leaves out no public name."""

import inspect
import runpy
from pathlib import Path

import pytest
import xarray as xr

import tensorlab as tl
from tensorlab._formats.dumps.write.writer import DumpReport
from tensorlab._widgets.inspector import TensorViewer

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "reference.md").read_text("utf-8")


def test_the_page_is_current():
    generated = runpy.run_path(str(ROOT / "scripts" / "make_reference.py"))["reference"]()
    assert generated == PAGE, "docs/reference.md is stale: run `python scripts/make_reference.py`"


@pytest.mark.parametrize("name", tl.__all__)
def test_each_top_name_is_there(name):
    assert f"`tl.{name}`" in PAGE or f"\n## {name}\n" in PAGE


OWNERS = {name: getattr(tl, name) for name in tl.__all__ if not name.endswith(("Error", "Warning"))}
OWNERS |= {"DataArray.tl": xr.DataArray.tl, "TensorViewer": TensorViewer, "DumpReport": DumpReport}


@pytest.mark.parametrize("prefix", [name for name in OWNERS if isinstance(OWNERS[name], type)])
def test_each_member_is_there(prefix):
    ours = [base for base in OWNERS[prefix].__mro__ if base.__module__.startswith("tensorlab")]
    names = {n for base in ours for n in (*vars(base), *inspect.get_annotations(base))}
    section = PAGE.split("\n## " + prefix.replace("DataArray.tl", "The .tl accessor") + "\n")[1]
    section = section.split("\n## ")[0]
    missing = [n for n in names if f"`{prefix}.{n}`" not in section and f"| `{n}` |" not in section]
    assert [name for name in missing if not name.startswith("_")] == []

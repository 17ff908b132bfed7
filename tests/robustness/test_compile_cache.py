"""numba's cache only saves time: nothing depends on it."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import tensorlab as tl
from tests.hardships import full_disk, read_only

JOB = """
from hardships import obeying_permissions
with obeying_permissions():
    import json, tensorlab as tl
    m = tl.sample()
    codes = m.quantize("int8")["logits/weight"].values
    print(json.dumps([tl.__file__, m.stats()["std"].tolist(), codes.tolist()]))
"""

LOOP = """
from tensorlab._compute.compiled import kernel

@kernel()
def double(x):
    return 2 * x
"""


def test_a_read_only_installation_with_a_read_only_home(tmp_path):
    package, home = tmp_path / "tensorlab", tmp_path / "home"
    shutil.copytree(Path(tl.__file__).parent, package, ignore=shutil.ignore_patterns("*.nb[ic]"))
    shutil.copy(Path(__file__).parents[1] / "hardships.py", tmp_path)
    home.mkdir()
    kept = {k: v for k, v in os.environ.items() if k not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
    command, env = [sys.executable, "-B", "-c", JOB], kept | {"HOME": str(home)}
    with read_only(tmp_path):
        printed = subprocess.check_output(command, cwd=tmp_path, env=env)
    origin, spreads, codes = json.loads(printed)
    assert Path(origin).parent.samefile(package)
    assert not list(tmp_path.rglob("*.nb[ic]"))
    assert spreads == pytest.approx(tl.sample().stats()["std"].tolist())
    assert codes == tl.sample().quantize("int8")["logits/weight"].values.tolist()


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Defines a loop afresh, as a new process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "loop.py").write_text(LOOP)
    return lambda: runpy.run_path(str(tmp_path / "loop.py"), run_name=__name__)["double"]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", [lambda old: old[: len(old) // 2], lambda old: bytes(len(old))])
def test_a_damaged_cache_is_passed_over_and_then_rebuilt(start, suffix, damage, tmp_path):
    start()(1)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(damaged := damage(file.read_bytes()))
    assert [start()(2), start()(3)] == [4, 6]
    assert file.read_bytes() != damaged


def test_no_room_for_the_cache(start):
    with full_disk(100):
        assert start()(2) == 4
    assert start()(3) == 6

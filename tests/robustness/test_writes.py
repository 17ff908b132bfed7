"""Every kind of write, on a full disk, in a read-only folder and under an interrupt."""

import os
import re
import resource
from functools import cache
from itertools import chain, repeat
from unittest import mock

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._commands.actions import report, save_text
from tensorlab._formats import workers
from tensorlab._formats.dumps.catalog import FORMATS
from tensorlab._formats.tables import WRITERS, export_table
from tensorlab._runtime import process
from tests.builders import Builder, cnn
from tests.hardships import full_disk, interrupt, read_only

pytestmark = [
    pytest.mark.filterwarnings("ignore::tensorlab.TensorlabWarning"),
    pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning"),
]

IMAGES = np.random.default_rng(0).normal(size=(2, 8, 8, 3)).astype(np.float32)


class Work:
    """Things to write, which differ with the seed."""

    def __init__(self, seed):
        self.float = cnn("circle", seed)
        self.model = self.float.quantize(activations=("uint8", "int16")[seed], data=IMAGES)
        self.weight = self.model["fc/weight"]
        self.stats = self.model.stats()
        self.trace = self.float.run(IMAGES[:1], keep="all")
        self.rounded_trace = self.model.run(IMAGES[:1], keep="all")
        self.plan = self.float.plan(IMAGES, min_sqnr=20 + seed, schemes=["int8"])


work = cache(Work)


def dump_of(subject, format):
    return lambda w, path: subject(w).dump(path, format=format)


WRITES = {
    "model.circle": lambda w, path: w.model.save(path),
    "model.tflite": lambda w, path: w.float.save(path),
    **{f"tensor{row.suffix}": dump_of(lambda w: w.weight.tl, n) for n, row in FORMATS.items()},
    **{f"folder-{name}/": dump_of(lambda w: w.model, name) for name in FORMATS},
    "all.h5": dump_of(lambda w: w.model, None),
    "all.zip": dump_of(lambda w: w.model, None),
    "trace/": dump_of(lambda w: w.trace, None),
    **{f"stats{suffix}": lambda w, path: export_table(w.stats, path) for suffix in WRITERS},
    "plan.json": lambda w, path: w.plan.save(path),
    "model.recipe": lambda w, path: save_text(w.float.to_recipe(), path),
    "visq.json": lambda w, path: tl.compare(w.trace, w.rounded_trace, visq=path),
    "qconfig.json": lambda w, path: w.model.to_qconfig(path),
    "report.html": lambda w, path: report(w.model, path),
}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(params=WRITES)
def write(request, tmp_path):
    """`write(seed, folder)`; the text of the path keeps a trailing slash."""
    return lambda seed, folder: WRITES[request.param](work(seed), f"{folder}/{request.param}")


def test_a_failed_write_changes_nothing(write, tmp_path):
    whole, used, empty = folders = [tmp_path / name for name in ("whole", "used", "empty")]
    for folder in folders:
        folder.mkdir()
    write(0, used)
    write(1, whole)
    size = max(len(content or b"") for content in contents(whole).values())
    before, near_end = contents(tmp_path), size - (8 if size < 999 else 64)  # zips vary a little
    for folder, hardship, words in [
        (used, full_disk(0), "too large"),
        (used, full_disk(near_end), "too large"),
        (empty, full_disk(size // 2), "too large"),
        (used, read_only(used), "denied"),
        (empty, read_only(empty), "denied"),
        (used, interrupt(0), None),
        (used, interrupt(near_end), None),
        (empty, interrupt(size // 2), None),
    ]:
        with pytest.raises((KeyboardInterrupt, tl.FileError)) as caught, hardship:
            write(1, folder)
        if words or caught.type is not KeyboardInterrupt:  # h5py can lose it as it closes a file
            assert re.fullmatch(
                f"{folder}/[^./][^/]*/?: .*{words or 'interrupted'}.*", str(caught.value)
            )
        assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("write", "step"),
    [("tensor.bin", "fsync"), ("tensor.bin", "replace"), ("folder-bin/", "replace")],
    indirect=["write"],
)
def test_files_that_belong_together_are_never_mixed(write, step, tmp_path):
    write(1, tmp_path)
    new = contents(tmp_path)
    write(0, tmp_path)
    old = contents(tmp_path)
    second = chain([mock.DEFAULT, KeyboardInterrupt], repeat(mock.DEFAULT))
    interrupted = mock.patch.object(os, step, wraps=getattr(os, step), side_effect=second)
    with interrupted, pytest.raises(KeyboardInterrupt):
        write(1, tmp_path)
    assert contents(tmp_path) == (old if step == "fsync" else new)


def ship(model):
    with workers.ship(model._graph):
        pass


@pytest.mark.parametrize("use", [lambda model: model.run(IMAGES[:1]), ship], ids=["run", "ship"])
def test_scratch_files(use, tmp_path, monkeypatch):
    cnn().run(IMAGES[:1])  # so that no worker starts under a limit, and keeps it
    monkeypatch.setenv("TENSORLAB_SCRATCH", str(tmp_path))
    model = cnn()
    for hardship, error, words in [
        (read_only(tmp_path), tl.FileError, "denied.*TENSORLAB_SCRATCH"),
        (full_disk(1000), tl.FileError, "too large.*TENSORLAB_SCRATCH"),
        (interrupt(1000), KeyboardInterrupt, None),
        (read_only(tmp_path), tl.FileError, "denied.*TENSORLAB_SCRATCH"),
    ]:
        with pytest.raises(error, match=words), hardship:
            use(model)
        assert not any(contents(tmp_path).values())
    use(model)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs to limit another process")
def test_results_that_the_disk_has_no_room_for_still_arrive():
    b, x = Builder(), np.linspace(-1, 1, 4000, dtype=np.float32)
    large = b.op("ABS", [b.input("x", (4000,))], "large", (4000,))
    small = b.op("SLICE", [large, b.ints("at", [5]), b.ints("size", [1500])], "small", (1500,))
    model = b.model(large, small)
    model.run(-x)
    for worker in (workers := list(process._workers)):
        resource.prlimit(worker.process.pid, resource.RLIMIT_FSIZE, (8000, 8000))
    try:
        np.testing.assert_equal([y.values for y in model.run(x).outputs], [abs(x), abs(x)[5:1505]])
    finally:
        for worker in workers:
            worker.kill()

"""Files that change, are locked, come through a pipe, are huge, or are in a writer's way."""

import io
import os
import shutil
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
import pytest

import tensorlab as tl
from tensorlab._commands.shell import main
from tensorlab._formats import files
from tensorlab._formats.datasets import read_samples
from tensorlab._formats.tables import export_table, read_table
from tensorlab._render.report import write_report

WEIGHT = "hidden/weight"
DIGITS = tl.sample_data()[0][:40]

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tl.sample().save("net.circle")


def is_the_sample(model):
    return model[WEIGHT].equals(tl.sample()[WEIGHT])


WRITERS = {
    "raw": lambda m, path: m[WEIGHT].tl.dump(path, format="bin"),
    "npz": lambda m, path: m[WEIGHT].tl.dump(path, format="npz"),
    "hdf5": lambda m, path: m.dump(path, format="hdf5"),
    "plan": lambda m, path: tl.read_plan(
        Path(__file__).parents[1] / "formats/plan_version_1.json"
    ).save(path),
    "config": lambda m, path: m.quantize(activations="uint8", data=DIGITS[:2]).to_qconfig(path),
    "report": lambda m, path: write_report(m._graph, path),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("name", ["net.circle", "net.cc"])
def test_only_a_model_replaces_a_model(writer, name):
    tl.sample().save(name)
    before = sorted(Path().iterdir())
    with pytest.raises(tl.FileError, match=f"{name} holds a model"):
        WRITERS[writer](tl.sample(), name)
    assert is_the_sample(tl.open(name))
    assert sorted(Path().iterdir()) == before


def test_a_model_is_safe_under_any_name_and_inside_a_folder():
    Path("dump").mkdir()
    for name in ("net.csv", "dump/manifest.json"):
        shutil.copy("net.circle", name)
    with pytest.raises(tl.FileError, match="holds a model"):
        export_table(tl.sample().tensors, "net.csv")
    with pytest.raises(tl.FileError, match="holds a model"):
        tl.sample().dump("dump")
    assert [path.name for path in Path("dump").iterdir()] == ["manifest.json"]


def test_a_rewrite_that_keeps_size_and_date_is_noticed():
    model, before = tl.open("net.circle"), Path("net.circle").stat()
    with Path("net.circle").open("r+b") as file:
        file.seek(before.st_size // 2)
        file.write(b"1234")
    os.utime("net.circle", ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(tl.FileError, match="reopen"):
        model[WEIGHT].load()


@pytest.mark.parametrize(
    "touch",
    [
        lambda path: path.chmod(0o400),
        lambda path: path.rename("moved.circle"),
        lambda path: os.link(path, "linked.circle"),
        lambda path: path.unlink(),
        lambda path: tl.sample().refill().save(path),
    ],
)
def test_what_leaves_the_bytes_alone_is_no_rewrite(touch):
    model = tl.open("net.circle")
    touch(Path("net.circle"))
    assert is_the_sample(model)


def test_where_open_files_are_locked_none_stays_open(monkeypatch):
    monkeypatch.setattr(files, "OPEN_FILES_ARE_LOCKED", True)
    model, path = tl.open("net.circle"), Path("net.circle").absolute()
    assert is_the_sample(model)
    assert str(path) not in [file.path for file in psutil.Process().open_files()]
    model.refill().save(path)
    assert is_the_sample(model)
    refilled = tl.open(path)
    assert not is_the_sample(refilled)
    path.unlink()
    with pytest.raises(tl.FileError, match="is gone"):
        refilled.stats()


def piped(name):
    """A pipe that gives this file's bytes, once."""
    os.mkfifo(pipe := Path(f"pipe-{name}"))

    def feed():
        pipe.write_bytes(Path(name).read_bytes())

    threading.Thread(target=feed, daemon=True).start()
    return pipe


@pytest.mark.parametrize("name", ["d.npy", "d.npz", "d.h5", "d.txt"])
def test_data_from_a_pipe_is_whole(name):
    import h5py

    np.save("d.npy", DIGITS)
    np.savez("d.npz", DIGITS)
    with h5py.File("d.h5", "w") as file:
        for number, digit in enumerate(DIGITS):
            file[f"value/{number}/0"] = digit
            np.save(f"{number:0120}.npy", digit)
    Path("d.txt").write_text("".join(f"{number:0120}.npy\n" for number in range(len(DIGITS))))
    found = list(read_samples(piped(name), [["image"]]))
    np.testing.assert_array_equal(np.reshape(found, DIGITS.shape), DIGITS)


def test_models_and_dumps_from_a_pipe_are_whole():
    tl.sample().dump("dump.zip")
    for name in ("net.circle", "dump.zip"):
        assert (tl.compare(tl.sample(), piped(name)).sqnr == np.inf).all()


@pytest.mark.parametrize(
    "read",
    [
        tl.open,
        tl.read_dump,
        tl.read_plan,
        tl.from_recipe,
        lambda path: tl.open(io.BufferedReader(io.FileIO(path))),
        lambda path: tl.read_dump(io.BufferedReader(io.FileIO(path))),
        lambda path: tl.open(path.rename("huge.cc")),
        lambda path: read_table(path.rename("huge.csv")),
        lambda path: tl.read_dump(path.rename("net.circle.json")),
        lambda path: list(read_samples(path, [["image"]])),
        lambda path: tl.sample().quantize(activations="uint8", data=DIGITS, overrides=path),
    ],
)
def test_a_huge_wrong_file_is_refused_by_its_start(read):
    with (path := Path("huge")).open("wb") as file:
        file.truncate(400 << 20)
    tracemalloc.start()
    try:
        with pytest.raises(tl.FormatError):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()


def test_a_huge_sample_is_refused_unread():
    Path("data").mkdir()
    with Path("data/all.bin").open("wb") as file:
        file.truncate(3 << 30)
    with pytest.raises(tl.FormatError, match=r"all\.bin is over the limit of 1,024 MiB"):
        tl.sample().calibrate("data")


def test_a_command_needs_no_standard_output(monkeypatch):
    monkeypatch.setattr("sys.stdout", None)
    assert main(["stats", "net.circle"]) == 0

"""Every main job once, and what Windows does differently.

It needs only tensorlab[run], and passes on any system.
"""

import gc
import io
import os
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import chdir, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import tensorlab as tl
from tensorlab._commands.shell import main

DIGITS, LABELS = (part[:16] for part in tl.sample_data())
WEIGHT = "hidden/weight"


def opened(name="digits.tflite"):
    tl.sample().save(name)
    return tl.open(name)


def an_open_model_can_be_saved_over():
    model = opened()
    small = model.quantize("int8")
    small.save("digits.tflite")
    assert model[WEIGHT].equals(tl.sample()[WEIGHT])
    assert tl.open("digits.tflite")[WEIGHT].equals(small[WEIGHT])


def an_open_model_can_be_exported_again_and_deleted():
    model, other = opened(), tl.sample().refill(seed=1)
    model.run(DIGITS[0])
    other.save("other.tflite")
    Path("other.tflite").replace("digits.tflite")
    model = tl.open("digits.tflite")
    assert model[WEIGHT].equals(other[WEIGHT])
    Path("digits.tflite").write_bytes(b"as a converter writes it")
    try:
        model.stats()
    except tl.FileError as error:
        assert "reopen" in str(error)
    else:
        raise AssertionError("the new bytes were taken for the old")
    Path("digits.tflite").unlink()
    assert not list(Path().glob("*.tflite"))


def jobs_that_run_a_model():
    model = opened()
    ranges = model.calibrate(DIGITS)
    small = model.quantize(activations="int8", ranges=ranges)
    assert tl.evaluate([model, small], DIGITS, labels=LABELS).accuracy.min() > 0.9
    assert tl.compare(model, small, DIGITS).sqnr.min() > 20
    assert tl.diagnose(model, small, DIGITS).attrs["verdict"] == "healthy"
    table = model.sensitivity(DIGITS, ["int4", "int8"])
    model.quantize(model.plan(DIGITS, max_bytes=60_000, sensitivity=table)).save("planned.tflite")
    assert Path("planned.tflite").stat().st_size <= 60_000
    assert model.optimize(DIGITS, activations="int8", seconds=5).steps.sqnr.max() > 20
    for executor in (ThreadPoolExecutor(2), ProcessPoolExecutor(1)):
        with executor:
            pd.testing.assert_frame_equal(model.calibrate(DIGITS, executor=executor), ranges)


def dumps_and_c_arrays_read_back_and_can_be_written_again():
    model = opened().quantize(activations="int8", data=DIGITS)
    for name in ("dump.h5", "dump.zip", "dump") * 2:
        model.dump(name)
        assert np.array_equal(tl.read_dump(name, key=WEIGHT), model[WEIGHT])
    for _ in range(2):
        model.dump_vectors("golden", DIGITS[0], format="hex")
    assert tl.compare(model, "golden", DIGITS[:1]).sqnr.min() > 30
    model.save("digits.cc")
    assert tl.open("digits.cc")[WEIGHT].equals(model[WEIGHT])


def photos_and_the_inspector():
    for number, digit in enumerate(DIGITS):
        Image.fromarray(np.uint8(255 * digit.squeeze())).save(f"é{number}.png")
    model = opened()
    assert tl.evaluate(model, tl.images(".", mean=0, std=255), labels=LABELS).accuracy[0] > 0.9
    assert model.inspect().model.tensors.equals(model.tensors)


def the_command_line():
    opened()
    np.save("digits.npy", DIGITS)
    for line in (
        "calibrate digits.tflite --data digits.npy -o ranges.csv",
        "quantize digits.tflite --activations int8 --ranges ranges.csv -o digits.tflite",
        "stats digits.tflite",
        "lint digits.tflite",
        "cost digits.tflite",
        "report digits.tflite -o report.html",
    ):
        assert main(line.split()) == 0, line


def run_jobs():
    warnings.simplefilter("ignore", tl.TensorlabWarning)
    sys.unraisablehook = lambda failure: (sys.__unraisablehook__(failure), os._exit(1))
    for job in (
        an_open_model_can_be_saved_over,
        an_open_model_can_be_exported_again_and_deleted,
        jobs_that_run_a_model,
        dumps_and_c_arrays_read_back_and_can_be_written_again,
        photos_and_the_inspector,
        the_command_line,
    ):
        start = time.process_time()
        log = io.TextIOWrapper(io.BytesIO(), "cp1252")  # as redirected output is on Windows
        with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(log):
            job()
        gc.collect()
        print(f"{job.__name__}: ok ({time.process_time() - start:.0f} s of CPU)", flush=True)


if __name__ == "__main__":
    run_jobs()

"""tensorlab's side of each benchmark. A function does the set-up, and returns the work to time."""

import tempfile
import warnings
from pathlib import Path

import numpy as np

import tensorlab as tl
from benchmarks.measure import Work

warnings.simplefilter("ignore", tl.TensorlabWarning)


def open_and_list(path: str) -> Work:
    return lambda: tl.open(path).tensors


def stats(path: str) -> Work:
    tl.sample().stats()  # numba's own memory is not the model's
    return tl.open(path).stats


def quantize_matrix(path: str, index: str) -> Work:
    tl.sample()["hidden/weight"].tl.quantize("int8/channel", target="litert")
    m = tl.open(path)
    return lambda: m[int(index)].tl.quantize("int8/channel", target="litert").values


def quantize_and_save(path: str, scheme: str) -> Work:
    folder = tempfile.TemporaryDirectory()

    def convert(m: tl.Model) -> None:
        saved = Path(folder.name) / f"quantized.{m.format}"
        m.quantize(scheme, activations="dynamic", target="litert").save(saved)
        saved.unlink()

    convert(tl.sample())
    return lambda: convert(tl.open(path))


def quantize_with_overrides(path: str) -> Work:
    m = tl.open(path)
    overrides = dict.fromkeys(m.tensors.query("role == 'weight'")["name"], "int8/channel")
    return lambda: m.quantize(overrides=overrides, activations="dynamic", target="litert")


def lint(path: str) -> Work:
    return tl.open(path).lint


def summary(path: str) -> Work:
    """A notebook asks for both forms."""
    return lambda: (repr(m := tl.open(path)), m._repr_html_())


def run(path: str, keep: str) -> Work:
    m = tl.open(path)
    inputs = [np.ones(info.shape, info.dtype) for info in m.inputs]
    return lambda: m.run(inputs, keep="all" if keep == "all" else None).outputs[0].values

"""Trials on a model in stages must equal whole runs of the changed model."""

import numpy as np
import pytest

from tensorlab._arrays.convert import to_data
from tensorlab._core.dtypes import DTYPES
from tensorlab._core.keys import resolve
from tensorlab._numerics.arithmetic import TensorGrid
from tensorlab._runtime import trials
from tests.builders import Builder

DATA = np.random.default_rng(0).normal(size=(2, 1, 8)).astype(np.float32)


class Collected(list):
    add = list.append


def network():
    """Three layers, of which two share a weight, with a shortcut and an early output."""
    b = Builder()
    x, tied = b.input("x", (1, 8)), b.weight("tied", 8, 8)
    first = b.op("FULLY_CONNECTED", [x, tied, -1], "first", (1, 8))
    second = b.op("FULLY_CONNECTED", [first, b.weight("own", 8, 8), -1], "second", (1, 8))
    third = b.op("FULLY_CONNECTED", [second, tied, -1], "third", (1, 8))
    return b.model(b.op("ADD", [third, x], "sum", (1, 8)), first)


def by_numpy(m, change):
    def value(name, array):
        return change[name](array) if name in change else array

    tied, own = (value(name, m[name].values) for name in ("tied", "own"))
    x = value("x", DATA)
    first = value("first", x @ tied.T)
    total = value("sum", value("second", first @ own.T) @ tied.T + x)
    return np.stack([total, first], 1)


@pytest.mark.parametrize(("stage_bytes", "kept_bytes"), [(1, 1 << 20), (1, 0), (1 << 20, 1 << 20)])
def test_trials(monkeypatch, stage_bytes, kept_bytes):
    monkeypatch.setattr(trials, "MIN_STAGE_BYTES", stage_bytes)
    monkeypatch.setattr(trials, "MAX_KEPT_BYTES", kept_bytes)
    m = network()

    def check(results, change):
        found = np.array([[[out.real() for out in side] for side in sides] for sides in results])
        np.testing.assert_allclose(found[:, 0], by_numpy(m, {}), atol=1e-5)
        np.testing.assert_allclose(found[:, 1], by_numpy(m, change), atol=1e-5)

    with trials.Trials(m._graph, ([x] for x in DATA)) as t:
        assert len(t._stages) == (4 if stage_bytes == 1 else 1)
        for name in ("tied", "own"):
            q = m[name].tl.quantize("int3")
            results = t.run(Collected(), weights={resolve(m._graph, name): to_data(q)})
            check(results, {name: lambda _, q=q: q.tl.real().values})
        for name in ("x", "first", "second", "sum"):
            grid = TensorGrid(DTYPES["int4"], 0.25, 0)
            results = t.run(Collected(), activations={resolve(m._graph, name): grid})
            check(results, {name: lambda x: np.round(x * 4).clip(-8, 7) / 4})
        check(t.run(Collected()), {})

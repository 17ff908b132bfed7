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


def as_array(outputs):
    return np.array([[data.real() for data in each] for each in outputs])


@pytest.mark.parametrize(("least", "kept_bytes"), [(1, 1 << 20), (1, 0), (8, 1 << 20)])
@pytest.mark.parametrize("dtype", ["int4", "int8"])
def test_trials(monkeypatch, least, kept_bytes, dtype):
    monkeypatch.setattr(trials, "LEAST_STAGE", least)
    monkeypatch.setattr(trials, "MAX_KEPT_BYTES", kept_bytes)
    m, grid = network(), TensorGrid(DTYPES[dtype], 0.25, 0)
    weights = {name: m[name].tl.quantize("int3") for name in ("tied", "own")}
    changes = {name: lambda _, q=q: q.tl.real().values for name, q in weights.items()}
    for name in ("x", "first", "sum", "second"):  # not in the order of execution
        changes[name] = lambda x: np.round(x * 4).clip(*grid.dtype.limits) / 4
    data = {name: to_data(q) for name, q in weights.items()}

    def altering(names):
        keys = {name: resolve(m._graph, name) for name in names}
        return trials.Alterations(
            {key: data[name] for name, key in keys.items() if name in data},
            {key: grid for name, key in keys.items() if name not in data},
        )

    for usual in (set(), set(changes)):
        with trials.Trials(m._graph, ([x] for x in DATA), usual=altering(usual)) as t:
            assert len(t._cuts) == (5 if least == 1 else 2)
            for names in [usual, *(usual ^ {name} for name in changes)]:
                expected = by_numpy(m, {name: changes[name] for name in names})
                np.testing.assert_allclose(as_array(t.run(altering(names))), expected, atol=1e-5)

"""The loop over samples, and a second runtime behind it."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._analysis.gptq.hessians import Hessians, LayerInput
from tensorlab._analysis.sensitivity.metrics import Scorer, metric_for
from tensorlab._compute.progress import watching
from tensorlab._core.data import TensorData
from tensorlab._formats.constants import load
from tensorlab._runtime.engine import Engine, RefusalError
from tensorlab._runtime.loop import feed, reduce_samples
from tensorlab._runtime.session import ENGINES, Session
from tests.builders import Builder

DATA = np.random.default_rng(0).normal(size=(70, 1, 8)).astype(np.float32)
SAMPLES = [[x] for x in DATA]


class NumPyEngine(Engine):
    kernels = "numpy"
    functions = {"FULLY_CONNECTED": lambda x, w: x @ w.T, "TANH": np.tanh}  # noqa: RUF012

    def run(self, inputs, resume=False):
        subgraph = self.graph.subgraphs[0]
        if missing := {op.type for op in subgraph.operators} - self.functions.keys():
            raise RefusalError(tl.RunError(f"NumPy lacks {missing}"), "NumPy refused it")
        if inputs is None:
            return []
        values = {key[1]: load(self.graph, key).real() for key, _ in self.graph.constants()}
        values |= zip(subgraph.inputs, inputs, strict=True)
        for op in subgraph.operators:
            operands = (values[index] for index in op.inputs if index >= 0)
            values[op.outputs[0]] = self.functions[op.type](*operands)
        return [values[index] for index in subgraph.outputs]


@pytest.fixture(autouse=True)
def numpy_engine(monkeypatch):
    monkeypatch.setitem(ENGINES, "numpy", NumPyEngine)


def network(last="TANH"):
    b = Builder()
    x, w = b.input("x", (1, 8)), b.weight("w", 4, 8)
    return b.model(b.op(last, [b.op("FULLY_CONNECTED", [x, w, -1], "dense", (1, 4))], "y", (1, 4)))


def test_a_second_engine_serves_run_and_compare():
    m = network()
    trace = m.run(DATA[0], keep="all", kernels="numpy")
    assert trace.kernels == "numpy"
    np.testing.assert_allclose(trace["dense"], m.run(DATA[0], keep="all")["dense"], atol=1e-5)
    other = m.replace({"w": m["w"].values * np.float32(1.1)})
    ours, litert = (tl.compare(m, other, DATA[:4], kernels=k) for k in ("numpy", None))
    ours, litert = (frame.set_index("name_a").sqnr[["dense", "y"]] for frame in (ours, litert))
    np.testing.assert_allclose(ours, litert, atol=0.01)
    assert ours["dense"] == pytest.approx(20, abs=0.01)


def test_an_engines_refusal_reaches_the_user():
    with pytest.raises(tl.RunError, match=r"NumPy lacks.*NEG"):
        network("NEG").run(DATA[0], kernels="numpy")


def hessian(executor=None):
    input = LayerInput(0, 8)
    session = partial(Session, keep=[(0, 0)], kernels="numpy")
    models, reducer = [network()._graph], Hessians(0, [input])
    reduce_samples(session, models, SAMPLES, reducer, "Summing", executor=executor)
    return reducer.finish()[input][0][0]


def test_batches_on_an_executor_merge_to_the_whole():
    with ThreadPoolExecutor(2) as executor:
        for found in (hessian(), hessian(executor)):
            np.testing.assert_allclose(found, DATA[:, 0].T @ DATA[:, 0], atol=1e-3)


def test_scores_merge():
    graph = network()._graph
    whole = Scorer(metric_for(graph, [(0, 0)], lambda a, b: np.abs(a - b).max()))

    def run(x):
        return [[TensorData.of(x)], [TensorData.of(x * 1.1)]]

    whole.merge(feed(run, DATA[:5], whole.empty()))
    whole.merge(feed(run, DATA[5:], whole.empty()))
    assert whole.score == pytest.approx((20, np.abs(DATA).max(-1).mean() / 10), rel=1e-4)


def test_an_interrupt_stops_the_loop_and_closes_the_engine(monkeypatch):
    heard, closed = [], []
    monkeypatch.setattr(NumPyEngine, "close", lambda engine: closed.append(engine))

    def watcher(label, done, total):
        heard.append((label, done, total))
        if done == 2:
            raise KeyboardInterrupt

    with watching(watcher), pytest.raises(KeyboardInterrupt):
        hessian()
    assert heard == [("Summing", done, 70) for done in range(3)] and len(closed) == 1

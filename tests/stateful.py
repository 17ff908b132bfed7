"""Small models with state, each with the NumPy that computes the same on a stream."""

from dataclasses import replace

import numpy as np

import tensorlab as tl
from tensorlab._core.editing import operator
from tests.builders import Builder

FRAMES = (np.random.default_rng(0).normal(size=(48, 1, 8)) * 0.3 + 1).astype("float32")
STATE = {"state_in": "state_out"}


def _step(b, x, old, name, squash):
    faded = b.op("MUL", [old, b.add_constant("decay", np.float32([0.9]))], "faded", (1, 8))
    new = b.op("ADD", [faded, x], "sum" if squash else name, (1, 8))
    new = b.op(squash, [new], name, (1, 8)) if squash else new
    return new, b.op("FULLY_CONNECTED", [new, b.weight("w", 4, 8), b.weight("b", 4)], "y", (1, 4))


def passed_state(squash=None):
    b = Builder()
    new, y = _step(b, b.input("x", (1, 8)), b.input("state_in", (1, 8)), "state_out", squash)
    return b.model(y, new)


def variable_state(first=0.0):
    b, init = Builder(), Builder()
    x = b.input("x", (1, 8))
    b.operators.append(operator("CALL_ONCE", [], [], init_subgraph_index=1))
    handle = b.op("VAR_HANDLE", [], "v", (), "resource", shared_name="s")
    new, y = _step(b, x, b.op("READ_VARIABLE", [handle], "old", (1, 8)), "new", None)
    b.operators.append(operator("ASSIGN_VARIABLE", [handle, new], []))
    handle = init.op("VAR_HANDLE", [], "v0", (), "resource", shared_name="s")
    value = init.add_constant("first", np.full((1, 8), first, "float32"))
    init.operators.append(operator("ASSIGN_VARIABLE", [handle, value], []))
    graph = b.graph(y)
    return tl.Model(replace(graph, subgraphs=(*graph.subgraphs, init.finish())))


def states(frames=FRAMES, first=0.0):
    found = [np.full((1, 8), first)]
    for x in frames:
        found.append(0.9 * found[-1] + x)
    return np.array(found[1:])


def expected(model, frames=FRAMES, first=0.0):
    return states(frames, first) @ model["w"].values.T + model["b"].values


def on_litert(model, path, frames=FRAMES):
    """The real values of `y`, from one interpreter whose state is copied as firmware would."""
    from ai_edge_litert.interpreter import Interpreter

    model.save(path)
    runner = Interpreter(str(path))
    runner.allocate_tensors()
    (x, *fed), (y, *given) = runner.get_input_details(), runner.get_output_details()
    state = [np.full(end["shape"], end["quantization"][1], end["dtype"]) for end in fed]
    results = []
    for frame in frames:
        scale, zero = x["quantization"]
        runner.set_tensor(
            x["index"], (np.rint(frame / scale) + zero if scale else frame).astype(x["dtype"])
        )
        for end, codes in zip(fed, state, strict=True):
            runner.set_tensor(end["index"], codes)
        runner.invoke()
        state = [runner.get_tensor(end["index"]) for end in given]
        scale, zero = y["quantization"]
        results.append((runner.get_tensor(y["index"]).astype(float) - zero) * (scale or 1))
    return np.array(results)


def sqnr(wanted, got):
    return 10 * np.log10(np.square(wanted).sum() / np.square(got - wanted).sum())

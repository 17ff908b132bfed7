"""Whatever is quantized for a target is right on it, or is refused by name."""

from functools import cache

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._passes.saving import fit_for
from tensorlab._runtime.placement import placements
from tensorlab._targets import TARGETS
from tests.targets.cases import CASES, Real
from tests.targets.runtimes import JUDGES, as_it_is, left_on_cpu, run_all
from tests.targets.specimens import decode, encode, specimen

pytestmark = pytest.mark.filterwarnings("ignore::tensorlab.TensorlabWarning")

# Rounding the inputs moves these by a whole step of the output, or loses all of a sum's terms.
JUMPY = (
    "CEIL",
    "FLOOR",
    "ROUND",
    "SIGN",
    "ARG_M",
    "TOPK",
    "FAKE",
    "EQUAL",
    "LESS",
    "GREATER",
    "NOT",
)
OFF_THE_FIXED_GRID = ("LOG_SOFTMAX coarse", "TANH fine")
STEEP = ("coarse", "vast", "minute")


def ranges_of(s):
    subgraph = s.graph.subgraphs[0]
    pairs = zip((*subgraph.inputs, *subgraph.outputs), (*s.inputs, *s.expected), strict=True)
    return {i: (float(x.min()), float(x.max())) for i, x in pairs if x.dtype == np.float32}


@cache
def quantized(name, target, activations, scheme=None):
    """The model, or the refusal."""
    s = specimen(name, "float32")
    try:
        return tl.Model(s.graph).quantize(
            scheme, activations=activations, ranges=ranges_of(s), target=target
        )
    except tl.UnsupportedError as error:
        return str(error)


def job(model, inputs):
    graph = fit_for(model._graph, format := TARGETS[model._graph.target].format)
    subgraph = graph.subgraphs[0]
    tensors = (subgraph.tensors[index] for index in subgraph.inputs)
    stored = [
        encode(x, t.quant, t.dtype.name) if t.dtype.name != x.dtype.name else x
        for x, t in zip(inputs, tensors, strict=True)
    ]
    return as_it_is(graph, format), stored, len(subgraph.outputs)


def error_on_device(model, expected, results):
    """The root mean square error, as a share of the largest value."""
    if isinstance(results, str):
        return np.inf
    subgraph, errors = model._graph.subgraphs[0], []
    for index, want, got in zip(subgraph.outputs, expected, results, strict=True):
        q = subgraph.tensors[index].quant
        span = max(np.abs(want.astype(float)).max(), q.scale[0] * 64 if q else 0) or 1
        error = decode(got, q).ravel().astype(float) - want.ravel()
        errors.append(np.sqrt(np.mean(error**2)) / span)
    return max(errors)


def with_reals():
    names = [n for n, case in CASES.items() if any(isinstance(x, Real) for x in case.operands)]
    return [name for name in names if name not in OFF_THE_FIXED_GRID]


def assert_right(models, runtimes, tolerance):
    jobs = [job(model, specimen(name, "float32").inputs) for name, model in models.items()]
    failures = []
    for runtime in runtimes:
        for (name, model), result in zip(models.items(), run_all(runtime, jobs), strict=True):
            error = error_on_device(model, specimen(name, "float32").expected, result)
            is_rough = name.startswith(JUMPY) or name.endswith(STEEP)
            if not error < (0.3 if is_rough else tolerance):
                failures.append(f"{name} on {runtime}: {error:.3g} {model.operators.type.tolist()}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize(
    ("target", "activations"), [(name, each) for name in JUDGES for each in TARGETS[name].weights]
)
def test_every_operator(target, activations):
    results = {name: quantized(name, target, activations) for name in with_reals()}
    models = {name: each for name, each in results.items() if not isinstance(each, str)}
    for name in results.keys() - models.keys():
        assert CASES[name].type in results[name], name
    assert len(models) > len(results) / 2
    assert_right(models, JUDGES[target], 0.01 if activations == "int16" else 0.025)


@pytest.mark.parametrize("target", JUDGES)
def test_every_scheme_of_weights(target):
    for activations, schemes in TARGETS[target].weights.items():
        layers = ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"]
        for scheme in schemes[1:]:
            models = {name: quantized(name, target, activations, scheme) for name in layers}
            assert_right(models, JUDGES[target][:1], 0.05)


@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_what_is_made_for_the_npu_lands_there(activations):
    names = [name for name in with_reals() if activations == "int8" or name == CASES[name].type]
    results = {name: quantized(name, "ethos-u", activations) for name in names}
    models = {name: each for name, each in results.items() if not isinstance(each, str)}

    lowered = {name: m for name, m in models.items() if "lowered" in set(m.changes.action)}
    assert_right({n: m for n, m in lowered.items() if "no bias" not in n}, ["reference"], 0.025)
    counts = left_on_cpu([job(m, specimen(n, "float32").inputs)[0] for n, m in lowered.items()])
    whole = set()
    for (name, model), count in zip(lowered.items(), counts, strict=True):
        (places,) = placements(model._graph, TARGETS["ethos-u"])
        assert count is not None and all(p.runs_on == "npu" for p in places) == (count == 0), name
        whole |= {name} if count == 0 else set()
    needed = {"int8": {"MEAN last two", "MEAN long", "TRANSPOSE_CONV stride 3", "DIV broadcast"}}
    assert whole >= needed.get(activations, {"GELU", "HARD_SWISH", "PRELU", "SQUARE"})

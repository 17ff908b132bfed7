"""How often lint and the real runtimes disagree on real files.

`pytest -s` prints the figures, and RECIPES=1 adds the models of ONE's recipes.
"""

import os
import warnings
from functools import cache

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._runtime.placement import placed_operators
from tensorlab._targets import TARGETS
from tests import corpus
from tests.targets.runtimes import as_it_is, left_on_cpu, run_all

pytestmark = corpus.needs_corpus

ENDLESS = ("nested_while", "While_000", "While_001", "While_002")
"""Their loops may never end on made-up inputs."""


@cache
def models(kind):
    patterns = {"files": ("public/**/*.circle", "public/**/*.tflite", "made/tiny/*.circle")}
    found = {}
    for pattern in patterns.get(kind, ["recipes/*.recipe"]):
        for path in sorted(corpus.ROOT.glob(pattern)):
            if path.stem not in ENDLESS and path.stat().st_size < 1 << 20:
                with warnings.catch_warnings(action="ignore"):
                    is_file = kind == "files"
                    found[path.name] = (
                        tl.open(path) if is_file else tl.from_recipe(path.read_text())
                    )
    return found


def jobs_for(kind, format):
    for name, model in models(kind).items():
        subgraph = model._graph.subgraphs[0]
        try:
            file = as_it_is(model._graph, format)
        except tl.TensorlabError:  # the format cannot hold it
            continue
        tensors = [subgraph.tensors[index] for index in subgraph.inputs]
        if all(tensor.dtype.kind in ("float", "int", "bool") for tensor in tensors):
            inputs = [np.ones(tensor.shape, tensor.dtype.numpy) for tensor in tensors]
            yield name, (file, inputs, len(subgraph.outputs))


@pytest.mark.parametrize("kind", ["files", "recipes"] if os.environ.get("RECIPES") else ["files"])
@pytest.mark.parametrize(
    ("target", "runtime"), [("litert", "xnnpack"), ("tflm", "tflm"), ("onert", "onert")]
)
def test_lint_foresees_refusals(target, runtime, kind, tmp_path):
    jobs, missed, false = dict(jobs_for(kind, TARGETS[target].format)), [], []
    for (name, job), result in zip(jobs.items(), run_all(runtime, jobs.values()), strict=True):
        (path := tmp_path / name).write_bytes(job[0])
        has_errors = (tl.open(path).lint(target=target).severity == "error").any()
        if isinstance(result, str) != has_errors:
            (false if has_errors else missed).append(name)
    print(f"{target}: of {len(jobs)} {kind}, missed {missed}, and errors although it ran {false}")
    assert len(missed) <= 0.02 * len(jobs) and len(false) <= 0.05 * len(jobs)


def test_whole_models_land_where_vela_puts_them():
    jobs = {
        name: job[0]
        for name, job in jobs_for("files", "tflite")
        if any(t.quant and t.dtype.kind == "int" for _, t in models("files")[name]._graph.tensors())
    }
    differing = []
    for name, count in zip(jobs, left_on_cpu(jobs.values()), strict=True):
        places = placed_operators(models("files")[name]._graph, TARGETS["ethos-u"])
        if all(place.runs_on == "npu" for *_, place in places) != (count == 0):
            differing.append(name)
    print(f"ethos-u: of {len(jobs)} quantized files, {differing} differ")
    assert not differing

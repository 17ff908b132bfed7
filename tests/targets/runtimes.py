"""The real runtimes, as judges of many files at a time."""

import importlib.util
import io
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from ai_edge_litert import schema_py_generated as schema

from tensorlab._formats.flatbuffer.writer import write_model

LITERT_KERNELS = ("xnnpack", "optimized", "reference")
JUDGES = {"litert": LITERT_KERNELS, "tflm": ["tflm"], "onert": ["onert"]}
_MODULES = {"tflm": "tflite_micro", "onert": "onert", "vela": "ethosu"}


def python_with(runtime):
    """The interpreter that has a runtime. Without one the test skips, except in CI."""
    if runtime == "tflite-runtime":  # it needs NumPy 1, and so an environment of its own
        python, missing = os.environ.get("TENSORLAB_OLD_PYTHON"), "TENSORLAB_OLD_PYTHON is not set"
    else:
        module = _MODULES.get(runtime, "ai_edge_litert")
        python = importlib.util.find_spec(module) and sys.executable
        missing = f"{module} is not installed"
    if not hasattr(os, "fork"):
        pytest.skip("the runtimes are run in forked processes")
    if not python:
        (pytest.fail if os.environ.get("TENSORLAB_REQUIRE_RUNTIMES") else pytest.skip)(missing)
    return python


def as_it_is(graph, format=None):
    """A graph's file, without what `save` would mend."""
    write_model(graph, stream := io.BytesIO(), format or graph.format)
    return stream.getvalue()


def run_all(runtime, jobs):
    """For each (file's bytes, stored inputs, number of outputs): the outputs, or the refusal."""
    python = python_with(runtime)
    plain = [
        (model, [(x.tobytes(), x.dtype.str, x.shape) for x in inputs], outputs)
        for model, inputs, outputs in jobs
    ]
    with tempfile.TemporaryDirectory() as folder:
        asked, answered = Path(folder, "jobs"), Path(folder, "results")
        asked.write_bytes(pickle.dumps(plain))
        script = Path(__file__).with_name("judge.py")
        subprocess.run([python, "-P", script, runtime, asked, answered], check=True)
        return pickle.loads(answered.read_bytes())


def left_on_cpu(models):
    """For each file, the number of operators that Vela does not compile, or None if it fails."""

    def count(compiled):
        model = schema.ModelT.InitFromPackedBuf(compiled, 0)
        operators = (op for subgraph in model.subgraphs for op in subgraph.operators or ())
        return sum(model.operatorCodes[op.opcodeIndex].customCode != b"ethos-u" for op in operators)

    results = run_all("vela", [(model, [], 0) for model in models])
    return [None if isinstance(result, str) else count(result[0]) for result in results]

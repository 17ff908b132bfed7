"""`optimize` on models that are hard to quantize, beside `quantize`, ai-edge-quantizer and NNCF.

    python -m benchmarks.repair FOLDER --photos PHOTOS --exporter PYTHON --peers PYTHON

Models that FOLDER lacks are fetched or exported into it. Each tool learns from the calibration
samples, and is judged on others. The exit status is 1 if a goal is missed.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Tokenizer

import tensorlab as tl
from benchmarks import quality
from benchmarks.hard_models import Sources
from benchmarks.lowered import save_as_tflite
from benchmarks.quality import costing
from benchmarks.repair_peers import Sample, run_on_litert
from tensorlab._core.graph import Signature

Outputs = list[np.ndarray]

INT8 = {"activations": "int8"}
PER_TENSOR = {**INT8, "scheme": "int8/tensor"}
PLANS_KL = {"source code": 0.157, "legal prose": 0.248}
PEER_METHODS = {
    "ai-edge-quantizer, min-max": "MIN_MAX_UNIFORM_QUANT",
    "ai-edge-quantizer, OCTAV": "OCTAV",
    "ai-edge-quantizer, MSE": "MSE",
    "ai-edge-quantizer, GPTQ": "GPTQ",
    "NNCF": "NNCF",
}


class Case(NamedTuple):
    model: str
    options: dict[str, Any]
    goals: dict[str, float]
    """The least of each figure. With `like`, that is counted from the shipped model's."""
    has_peers: bool = True


CASES = {
    "selfie": Case("selfie.tflite", INT8, {"sqnr": 16}),
    "selfie-tensor": Case("selfie.tflite", PER_TENSOR, {"sqnr": 14}),
    "lite0": Case("lite0.tflite", INT8, {"sqnr": 22.5}),
    "lite0-tensor": Case("lite0.tflite", PER_TENSOR, {"sqnr": 18, "top-1 change": -1.5}),
    "minilm": Case("minilm.tflite", INT8, {"cosine": 0.94}),
    "minilm-int16": Case("minilm.tflite", {**INT8, "allow": "int16"}, {"cosine": 0.995}, False),
    "vww": Case("vww_float.tflite", {"like": "vww_int8.tflite"}, {"sqnr": 1.5}, False),
    "resnet8": Case("resnet8_float.tflite", {"like": "resnet8_int8.tflite"}, {"sqnr": 1.5}, False),
    "resnet18-one": Case("resnet18.circle", {"activations": "uint8", "target": "one"}, {}),
    "resnet18-onert": Case(
        "resnet18.circle", {"activations": "uint8", "target": "onert"}, {}, False
    ),
    "basic-pitch": Case("basic_pitch.tflite", {**INT8, "allow": "float"}, {}),
}


def outputs_of(path: Path, samples: list[Sample]) -> Outputs:
    """LiteRT alone runs a TFLite file. A circle file is run as `m.run` would, or simulated."""
    if path.suffix == ".tflite":
        return run_on_litert(path, samples)
    model = tl.open(path)
    rows = [[each.tl.real().values.ravel() for each in model.run(x).outputs] for x in samples]
    return [np.stack(column) for column in zip(*rows, strict=True)]


def figures(wanted: Outputs, got: Outputs, labels: list[int] | None) -> dict[str, float]:
    """Each output counts the same in the SQNR. The other figures are of the first."""
    pairs = [(np.float64(a), np.float64(b)) for a, b in zip(wanted, got, strict=True)]
    noise = np.mean([np.square(a - b).sum() / np.square(a).sum() for a, b in pairs])
    a, b = pairs[0]
    lengths = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
    found = {"sqnr": -10 * np.log10(noise), "cosine": np.mean((a * b).sum(1) / lengths.clip(1e-30))}
    if labels:
        found["top-1 change"] = 100 * (
            np.mean(b.argmax(1) == labels) - np.mean(a.argmax(1) == labels)
        )
    return found


def widths(model: tl.Model) -> str:
    """How many operators touch a float or an int16 activation, conversions included."""
    whole, counts = model._graph.subgraphs[0], {}
    for dtype in "float32", "int16":
        held = {
            i for i, t in enumerate(whole.tensors) if t.dtype.name == dtype and not t.is_constant
        }
        found = [op.type for op in whole.operators if held.intersection(op.inputs + op.outputs)]
        products = [t for t in found if "CONV" in t or t in ("FULLY_CONNECTED", "BATCH_MATMUL")]
        counts[dtype] = f"{len(found)} {dtype} operators ({len(products)} matrix products)"
    return ", ".join(counts.values())


def ours(
    case: Case, sources: Sources, learning: list[Sample], scratch: Path, tools: list[str]
) -> Iterator[tuple[str, Path]]:
    source, options = sources.model(case.model), dict(case.options)
    model, path = tl.open(source), scratch / f"ours{source.suffix}"
    if "like" in options:
        options["like"] = sources.model(options["like"])
        yield "shipped", options["like"]
    elif "quantize" in tools:
        plain = {name: value for name, value in options.items() if name != "allow"}
        model.quantize(**plain, data=learning).save(path := path.with_stem("quantized"))
        yield "quantize", path
    if "optimize" in tools:
        with costing("  optimize took"):
            better = model.optimize(learning, **options)
        better.save(path := path.with_stem("optimized"))
        print(f"  kept {', '.join(better.steps.query('kept').step)}\n  {widths(better)}")
        yield "optimize", path


def peers(
    case: Case, source: Path, data: dict[str, list[Sample]], scratch: Path, python: str
) -> Iterator[tuple[str, Outputs]]:
    save_as_tflite(source, scratch / "lowered.tflite")
    graph = tl.open(scratch / "lowered.tflite")._graph
    whole = graph.subgraphs[0]
    ends = (tuple((f"end_{i}", i) for i in side) for side in (whole.inputs, whole.outputs))
    # ai-edge-quantizer needs a signature, and OpenVINO reads weights only inside the flatbuffer.
    signed = replace(graph, signatures=(Signature("main", 0, *ends),), outside_buffers=False)
    tl.Model(signed).save(scratch / "float.tflite")
    for part, samples in data.items():
        np.savez(scratch / f"{part}.npz", *map(np.stack, zip(*samples, strict=True)))
    granularity = "tensor" if case.options is PER_TENSOR else "channel"
    for name, method in PEER_METHODS.items():
        if method == "NNCF" and granularity == "tensor":
            continue
        command = [python, "-m", "benchmarks.repair_peers", method, granularity, scratch]
        done = subprocess.run(
            command, capture_output=True, text=True, cwd=Path(__file__).parents[1]
        )
        if done.returncode:
            print(f"  {name} failed: {done.stderr.strip().rpartition(chr(10))[2]}", flush=True)
        else:
            yield name, list(np.load(scratch / "outputs.npz").values())


def run(case: Case, sources: Sources, scratch: Path, options: argparse.Namespace) -> list[str]:
    """Print a row for each tool, and return the goals that were missed."""
    source, rows = sources.model(case.model), {}
    data = {part: sources.samples(case.model, part) for part in ("calibration", "test")}
    wanted = outputs_of(source, data["test"])
    is_imagenet = wanted[0].shape[1] == 1000
    labels = [label for _, label in sources.listed("test")] if is_imagenet else None

    def report(tool: str, got: Outputs) -> None:
        rows[tool] = figures(wanted, got, labels)
        print(f"  {tool}:", ", ".join(f"{k} {v:.4g}" for k, v in rows[tool].items()), flush=True)

    for tool, path in ours(case, sources, data["calibration"], scratch, options.tools):
        report(tool, outputs_of(path, data["test"]))
    if case.has_peers and options.peers:
        for row in peers(case, source, data, scratch, options.peers):
            report(*row)
    base = rows.get("shipped", {})
    goals = {name: least + base.get(name, 0) for name, least in case.goals.items()}
    found = rows.get("optimize", goals)
    return [f"{name} {least:.4g}" for name, least in goals.items() if not found[name] >= least]


def run_language_model(sources: Sources, scratch: Path) -> list[str]:
    """SmolLM2 within 92 MB, on the windows of `benchmarks.quality`, whose plan is to be beaten."""
    tokenizer = Tokenizer.from_pretrained(quality.TOKENIZER).compile()
    learning, held_out = quality.texts(tokenizer, 128, 64)
    original, result = scratch / "float.tflite", scratch / "optimized.tflite"
    save_as_tflite(sources.model(quality.MODEL), original)
    with costing("  optimize took"):
        options = {"scheme": "int4/block32", "max_bytes": quality.BUDGET, **quality.OPTIONS}
        better = tl.open(original).optimize(learning, **options)
    better.save(result)
    kl = quality.divergences(original, {"optimize": result}, held_out)
    print(f"  kept {', '.join(better.steps.query('kept').step)}\n{kl.round(3).to_string()}")
    return [f"KL {most} on {kind}" for kind, most in PLANS_KL.items() if kl[kind].iloc[0] > most]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where the models are kept")
    parser.add_argument("--photos", type=Path, help="a folder with `calibration` and `test`")
    parser.add_argument("--exporter", default=sys.executable, help="a Python with litert-torch")
    parser.add_argument("--peers", help="a Python with ai-edge-quantizer, nncf and openvino")
    names = [*CASES, "smollm2"]
    parser.add_argument("--cases", nargs="+", choices=names, default=names)
    tools = ["quantize", "optimize"]
    parser.add_argument("--tools", nargs="*", choices=tools, default=tools, help="ours to run")
    options, missed = parser.parse_args(), []
    sources = Sources(options.folder.resolve(), options.photos, options.exporter)
    warnings.simplefilter("ignore", tl.TensorlabWarning)  # they say that these models are hard
    for name in options.cases:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            if name in CASES:
                goals = run(CASES[name], sources, Path(scratch), options)
            else:
                goals = run_language_model(sources, Path(scratch))
        missed += [f"{name}: {goal}" for goal in goals]
    for goal in missed:
        print("MISSED:", goal)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())

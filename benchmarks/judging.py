"""What `evaluate` costs against plain LiteRT, and what the check for a collapse adds to `quantize`.

    python benchmarks/judging.py MODEL.tflite [--samples 100]

The float model and its int8 form run on random samples. Times are CPU seconds of this process and
its workers together, the best of three. Needs the `test` extra.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import psutil
from ai_edge_litert.interpreter import Interpreter

import tensorlab as tl


def cpu_seconds():
    workers = (child.cpu_times() for child in psutil.Process().children())
    return time.process_time() + sum(times.user + times.system for times in workers)


def ratio(work, peer):
    costs = {work: [], peer: []}
    for each in [work, peer] * 3:
        start = cpu_seconds()
        each()
        costs[each].append(cpu_seconds() - start)
    ours, theirs = min(costs[work]), min(costs[peer])
    return f"{ours:.2f} s against {theirs:.2f} s, {ours / theirs:.2f} times"


def plain_litert(paths, samples):
    """The loop that a user would write: round the input, run, and read the output's real values."""
    for path in paths:
        runner = Interpreter(str(path), num_threads=1)
        runner.allocate_tensors()
        fed, given = runner.get_input_details()[0], runner.get_output_details()[0]
        (scale, zero), (step, middle) = fed["quantization"], given["quantization"]
        for x in samples:
            codes = np.clip(np.rint(x / scale) + zero, -128, 127).astype(np.int8) if scale else x
            runner.set_tensor(fed["index"], codes)
            runner.invoke()
            (runner.get_tensor(given["index"]).astype(np.float32) - middle) * (step or 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--samples", type=int, default=100)
    asked = parser.parse_args()
    warnings.simplefilter("ignore", tl.TensorlabWarning)
    model = tl.open(asked.model)
    samples = np.random.default_rng(0).random((asked.samples, *model.inputs[0].shape), np.float32)

    def quantize(check):
        return model.quantize(activations="int8", data=samples[:100], check=check)

    with tempfile.TemporaryDirectory() as folder:
        paths = [asked.model, Path(folder, "int8.tflite")]
        quantize(False).save(paths[1])
        print(
            "evaluate:",
            ratio(lambda: tl.evaluate(paths, samples), lambda: plain_litert(paths, samples)),
        )
    print("quantize with the check:", ratio(lambda: quantize(True), lambda: quantize(False)))


if __name__ == "__main__":
    main()

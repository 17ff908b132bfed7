"""Compare `cost`'s arena with the real TFLite Micro's: `python -m benchmarks.arenas MODEL...`.

Each float model is also measured in int8, in int16 and with int4 weights, where it can be.
"""

import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

import tensorlab as tl

_SMALLEST = 10_000
_QUANTIZATIONS = (("int8", "int8"), ("int8", "int16"), ("int4/tensor", "int8"))
_ALLOCATE = """
import sys
from tflite_micro import runtime
runtime.Interpreter.from_file(sys.argv[1], arena_size=1 << 30).print_allocations()
"""


def _forms(path: str) -> Iterator[tuple[str, tl.Model]]:
    yield "as it is", (model := tl.open(path))
    if all(info.dtype == "float32" for info in model.inputs):
        rng = np.random.default_rng(0)
        data = [[rng.random(info.shape, np.float32) for info in model.inputs]]
        for scheme, activations in _QUANTIZATIONS:
            with suppress(tl.TensorlabError):
                small = model.quantize(scheme, activations=activations, data=data, target="tflm")
                yield f"{scheme} weights, {activations}", small


def _real_arena(model: tl.Model, path: Path) -> int:
    """0 if the runtime refuses the model. It may also abort, so it gets a process of its own."""
    with suppress(tl.TensorlabError):
        model.save(path)
        done = subprocess.run([sys.executable, "-c", _ALLOCATE, path], capture_output=True)
        if total := re.search(rb"total (\d+)", done.stderr):
            return int(total[1])
    return 0


def main(paths: list[str]) -> None:
    warnings.simplefilter("ignore", tl.TensorlabWarning)
    errors = []
    with tempfile.TemporaryDirectory() as folder:
        for path in paths:
            for form, model in _forms(path):
                if (real := _real_arena(model, Path(folder, "model.tflite"))) > _SMALLEST:
                    estimate = model.cost(target="tflm").attrs["arena_bytes"]
                    errors.append(abs(estimate / real - 1))
                    print(f"{Path(path).name}, {form}: {estimate:,} for {real:,}", flush=True)
    within = {f"{limit:.0%}": sum(error <= limit for error in errors) for limit in (0.01, 0.1)}
    print(f"{len(errors)} arenas over {_SMALLEST:,} bytes; within {within}")


if __name__ == "__main__":
    main(sys.argv[1:])

"""What `diagnose`, `compare` and `sensitivity` cost, in plain runs of the float model on the data.

    python -m benchmarks.diagnosing MODEL.tflite DATA [--samples 32] [--mean M --std S]

DATA is a data set, or with `--mean` and `--std` a folder of photos. The model is quantized to int8
on it. Times are CPU seconds of this process and its workers together. Needs the `test` extra.
"""

import argparse
import warnings
from itertools import islice

import tensorlab as tl
from benchmarks.judging import cpu_seconds
from tensorlab._runtime.samples import samples


def seconds(work):
    start = cpu_seconds()
    work()
    return cpu_seconds() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--samples", type=int, default=32)
    parser.add_argument("--mean", type=float)
    parser.add_argument("--std", type=float)
    given = parser.parse_args()
    warnings.simplefilter("ignore", tl.TensorlabWarning)
    m = tl.open(given.model)
    source = tl.images(given.data, mean=given.mean, std=given.std) if given.std else given.data
    data = list(islice(samples(m._graph, source), given.samples))
    q = m.quantize(activations="int8", data=data)
    tl.compare(m, q, data[:1])  # loads the compiled loops
    jobs = {
        "int8 run": lambda: [q.run(sample) for sample in data],
        "diagnose": lambda: tl.diagnose(m, q, data),
        "compare": lambda: tl.compare(m, q, data),
        "sensitivity": lambda: m.sensitivity(data, "int8", activations="int8"),
    }
    m.run(data[0]), q.run(data[0])
    for name, job in jobs.items():
        plain = seconds(lambda: [m.run(sample) for sample in data])
        print(f"{name}: {seconds(job) / plain:.1f} plain runs of {plain:.2f} s", flush=True)


if __name__ == "__main__":
    main()

"""Runs model files on a real runtime: `python judge.py RUNTIME JOBS RESULTS`.

It imports nothing of tensorlab, so that any Python with the runtime can run it. Every runtime
aborts on some input, so jobs run in forked processes. A job is a file's bytes and its inputs,
and a result is the list of outputs, or the text of the refusal.
"""

import os
import pickle
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np

BATCH = 32


def interpreter(module, kernels):
    def run(path, inputs, outputs):
        resolver = module.OpResolverType[kernels]
        runner = module.Interpreter(path, experimental_op_resolver_type=resolver, num_threads=1)
        runner.allocate_tensors()
        for port, values in zip(runner.get_input_details(), inputs, strict=True):
            runner.set_tensor(port["index"], values)
        runner.invoke()
        return [runner.get_tensor(port["index"]) for port in runner.get_output_details()]

    return run


def litert(kernels):
    from ai_edge_litert import interpreter as module

    return interpreter(module, kernels)


def old_litert():
    from tflite_runtime import interpreter as module

    return interpreter(module, "AUTO")


def micro():
    from tflite_micro import runtime

    def run(path, inputs, outputs):
        runner = runtime.Interpreter.from_file(path, arena_size=64 << 20)
        for at, values in enumerate(inputs):
            runner.set_input(values, at)
        runner.invoke()
        return [runner.get_output(at).copy() for at in range(outputs)]

    return run


def one_runtime():
    import onert
    from onert.native.libnnfw_api_pybind import prepare_config

    def run(path, inputs, outputs):
        session = onert.infer.session(path).session  # the wrapper mishandles quantized inputs
        session.set_prepare_config(prepare_config.ENABLE_INTERNAL_OUTPUT_ALLOC)
        session.prepare()
        for at, values in enumerate(inputs):
            session.set_input(at, values)
        session.run()
        return [np.array(session.get_output(at)) for at in range(outputs)]

    return run


def compiler():
    """Vela computes nothing. Its result is the compiled file, which lists what the CPU keeps."""
    from ethosu.vela import vela

    def run(path, inputs, outputs):
        folder = Path(path).parent
        if vela.main([path, "--accelerator-config", "ethos-u55-128", "--output-dir", str(folder)]):
            raise RuntimeError("Vela failed")
        return [(folder / "model_vela.tflite").read_bytes()]

    return run


RUNTIMES = {
    "xnnpack": lambda: litert("AUTO"),
    "optimized": lambda: litert("BUILTIN_WITHOUT_DEFAULT_DELEGATES"),
    "reference": lambda: litert("BUILTIN_REF"),
    "tflite-runtime": old_litert,
    "tflm": micro,
    "onert": one_runtime,
    "vela": compiler,
}


def work(run, folder, jobs):
    """Appends a result for each job, unless the runtime aborts first."""
    signal.alarm(120)
    with (folder / "log").open("wb") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    with (folder / "answers").open("wb", buffering=0) as answers:
        for model, inputs, outputs in jobs:
            path = folder / ("model.circle" if model[4:8] == b"CIR0" else "model.tflite")
            path.write_bytes(model)
            arrays = [np.frombuffer(data, dtype).reshape(shape) for data, dtype, shape in inputs]
            try:
                result = run(str(path), arrays, outputs)
            except (Exception, SystemExit) as error:
                result = f"{type(error).__name__}: {error}"
            pickle.dump(result, answers)


def in_a_child(run, folder, jobs):
    if not (child := os.fork()):
        try:
            work(run, folder, jobs)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    found = []
    with (folder / "answers").open("rb") as answers:
        while answers.peek():
            found.append(pickle.load(answers))
    return found if len(found) == len(jobs) else [*found, "the process died"]


if __name__ == "__main__":
    name, asked, answered = sys.argv[1:]
    run, jobs, results = RUNTIMES[name](), pickle.loads(Path(asked).read_bytes()), []
    with tempfile.TemporaryDirectory() as scratch:
        while batch := jobs[len(results) :][:BATCH]:
            found = in_a_child(run, Path(scratch), batch)
            if found[-1:] == ["the process died"]:  # perhaps of what an earlier job overwrote
                found[-1:] = in_a_child(run, Path(scratch), batch[len(found) - 1 :][:1])
            results += found
    Path(answered).write_bytes(pickle.dumps(results))

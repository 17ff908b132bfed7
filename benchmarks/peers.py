"""The peers' side of each benchmark. Each imports only its own packages."""

import mmap
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import Work


def _object_model(path: str) -> Any:
    from circle_schema import circle

    return circle.Model.ModelT.InitFromPackedBuf(Path(path).read_bytes(), 0)


def _float_constants(path: str) -> dict[int, Any]:
    model = _object_model(path)
    return {
        index: np.array(data.view(np.float32).reshape(tensor.shape))
        for index, tensor in enumerate(model.subgraphs[0].tensors)
        if tensor.type == 0
        and (data := model.buffers[tensor.buffer].data) is not None
        and data.size
    }


def open_and_list(path: str) -> Work:
    """Read the file, then circle-schema's object API, as TICO does."""
    return lambda: [
        (tensor.name.decode(), tensor.type, tensor.shape)
        for subgraph in _object_model(path).subgraphs
        for tensor in subgraph.tensors
    ]


def stats(path: str) -> Work:
    """NumPy, on arrays that are already in memory."""
    arrays = _float_constants(path).values()
    np.seterr(all="ignore")

    def describe(x: Any) -> tuple[Any, ...]:
        counts = (np.count_nonzero(found) for found in (x == 0, np.isnan(x), np.isinf(x)))
        return x.min(), x.max(), x.mean(), x.std(), *counts

    return lambda: [describe(x) for x in arrays]


def read_file(path: str) -> Work:
    """Two threads that each copy half of the file into one small buffer, and compute nothing."""
    descriptor, pool, piece = os.open(path, os.O_RDONLY), ThreadPoolExecutor(2), 1 << 20
    starts = range(0, os.fstat(descriptor).st_size, piece)
    halves = starts[: len(starts) // 2], starts[len(starts) // 2 :]
    buffers = [mmap.mmap(-1, piece) for _ in halves]  # aligned, or the copy can be 4 times slower

    def read(half: int) -> None:
        for at in halves[half]:
            os.preadv(descriptor, [buffers[half]], at)

    return lambda: list(pool.map(read, (0, 1)))


def quantize_matrix(path: str, index: str) -> Work:
    """NumPy, on an array that is already in memory."""
    weights = _float_constants(path)[int(index)]
    rows = weights.reshape(len(weights), -1)

    def work() -> Any:
        scale = np.maximum(np.abs(rows).max(axis=1, keepdims=True) / 127, 1e-9)
        return np.clip(np.rint(rows / scale), -127, 127).astype(np.int8)

    return work


def quantize_and_save(path: str, scheme: str) -> Work:
    """ai-edge-quantizer's dynamic int8, or its int4 in blocks of 32 with OCTAV clipping."""
    from ai_edge_quantizer import qtyping, quantizer

    bits, granularity, algorithm = {
        "int8/channel": (8, "CHANNELWISE", "min_max_uniform_quantize"),
        "int4/block32/mse": (4, "BLOCKWISE_32", "OCTAV"),
    }[scheme]
    folder = tempfile.TemporaryDirectory()

    def work() -> None:
        tool = quantizer.Quantizer(path)
        operator = qtyping.TFLOperationName.ALL_SUPPORTED
        tool.add_dynamic_config(
            ".*", operator, bits, qtyping.QuantGranularity[granularity], algorithm
        )
        saved = Path(folder.name) / "quantized.tflite"
        tool.quantize(None, saved, enable_progress_bar=False, enable_progress_report=False)
        saved.unlink()

    return work


def run(path: str, keep: str) -> Work:
    """LiteRT in this process, on all cores, with each wanted tensor copied out."""
    from ai_edge_litert.interpreter import Interpreter

    everything = keep == "all"
    interpreter = Interpreter(
        path, num_threads=os.cpu_count(), experimental_preserve_all_tensors=everything
    )
    interpreter.allocate_tensors()
    inputs = {d["index"]: np.ones(d["shape"], d["dtype"]) for d in interpreter.get_input_details()}
    wanted = [details["index"] for details in interpreter.get_output_details()]
    if everything:
        operators = interpreter._get_ops_details()
        wanted = [t for op in operators if op["op_name"] != "DELEGATE" for t in op["outputs"]]

    def work() -> list[Any]:
        for index, values in inputs.items():
            interpreter.set_tensor(index, values)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in wanted]

    return work

"""Saving a model as a C array, with what firmware must set up in order to run it."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace

from tensorlab._core.dtypes import Format
from tensorlab._core.errors import UnsupportedError
from tensorlab._core.graph import Graph
from tensorlab._core.limits import MAX_ARRAY_BYTES
from tensorlab._formats.c_arrays.writer import write_array
from tensorlab._formats.files import PathLike, as_path
from tensorlab._formats.flatbuffer.writer import saved_size, write_model
from tensorlab._targets import TARGETS
from tensorlab._targets.arena import arena_bytes
from tensorlab._targets.resolver import resolver_method


def format_of_array(graph: Graph, path: PathLike) -> Format:
    """That of the model's target, unless the name says otherwise, as `model.tflite.cc` does."""
    named: dict[str, Format] = {"circle": "circle", "tflite": "tflite"}
    inner = as_path(as_path(path).stem).suffix.lower().removeprefix(".")
    return named.get(inner, TARGETS[graph.target].format)


def save_array(graph: Graph, path: PathLike, format: Format) -> None:
    if graph.outside_buffers:  # TFLite Micro does not read those
        graph = replace(graph, outside_buffers=False)
    if (nbytes := saved_size(graph, format)) > MAX_ARRAY_BYTES:
        raise UnsupportedError(
            f"{graph.name} takes {nbytes:,} bytes, over the limit of {MAX_ARRAY_BYTES >> 20} MiB "
            f"for a C array: save it as .{format}, and have the linker include that file"
        )
    write_model(graph, content := io.BytesIO(), format)
    notes = _setup(graph) if format == "tflite" else ["A circle model, for ONE's runtimes."]
    write_array(content.getvalue(), path, list(notes))


def _setup(graph: Graph) -> Iterator[str]:
    operators = [op for subgraph in graph.subgraphs for op in subgraph.operators]
    methods = {op.label: resolver_method(op) for op in operators}
    calls = sorted(filter(None, methods.values()))
    # Planning takes room for a while, and is not counted in what the interpreter uses.
    arena, planning = arena_bytes(graph), 1024 + 80 * sum(1 for _ in graph.tensors())
    yield from ("A TFLite model. To run it on TFLite Micro:", "")
    yield f"  constexpr int kTensorArenaSize = {arena} + {planning + arena // 50};"
    yield "  alignas(16) static uint8_t tensor_arena[kTensorArenaSize];"
    yield f"  tflite::MicroMutableOpResolver<{len(methods)}> resolver;"
    yield from (f"  resolver.{call}();" for call in calls)
    yield ""
    yield "The arena is an estimate for the portable kernels and 64-bit pointers, plus a margin."
    yield "On the device, interpreter.arena_used_bytes() gives the exact figure."
    if names := {op.option("shared_name") for op in operators if op.type == "VAR_HANDLE"}:
        yield f"It also needs tflite::MicroResourceVariables::Create(allocator, {len(names)})."
    for label in sorted(label for label, method in methods.items() if method is None):
        yield f"TFLite Micro has no kernel for {re.sub(r'[^A-Za-z0-9_:.-]', '_', label[:80])}."

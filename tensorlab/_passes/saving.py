"""The last look at a model's weights before they go into a file."""

from dataclasses import replace

from tensorlab._core.dtypes import Format
from tensorlab._core.errors import warn
from tensorlab._core.graph import Graph, Key, Tensor
from tensorlab._core.keys import mention
from tensorlab._formats.constants import fault_of, load
from tensorlab._formats.packings import EncodedBlob
from tensorlab._passes.compaction import compact
from tensorlab._passes.constants import Constant
from tensorlab._passes.decompositions import is_circle_only
from tensorlab._passes.mending import mended
from tensorlab._passes.wiring import WEIGHTS_ONLY, WeightWiring
from tensorlab._targets import LITERT, TARGETS
from tensorlab._targets.encodings import can_be_decoded, reads_directly
from tensorlab._targets.versions import with_versions


def fit_for(graph: Graph, format: Format) -> Graph:
    """The graph as a file of this format should hold it: without emptied tensors.

    ONE's layers read weights that LiteRT's refuse, misread, or take as a request to round the
    activations too. On the way into a TFLite file these get decoding operators, so that the model
    computes the same. A TFLite file's own weights are never touched.
    """
    if unsaved := graph.unsaved_metadata:
        graph = replace(graph, metadata=tuple(m for m in graph.metadata if m.name not in unsaved))
    if format == "circle":
        _warn_of_unread_ggml(graph)
        return compact(graph)
    misread = [key for key, _ in graph.constants() if _litert_misreads(Constant(graph, key))]
    if found := [key for key in misread if not _is_edited(graph.tensor(key))]:
        warn(
            f"LiteRT's layers cannot read {_first_of(graph, found)} as ONE's do, so the TFLite "
            "file has operators that decode them first"
        )
    if TARGETS[graph.target].format == "circle":
        _warn_of_new_hybrids(graph, set(misread))
    wiring = WeightWiring(graph, LITERT.name)
    for key in misread:
        wiring.rewire(key)
    return compact(_loadable(wiring.finish()))


def ready_for_its_target(graph: Graph) -> Graph:
    """With the versions and the layout that the runtime needs which it was quantized for."""
    target = TARGETS[graph.target]
    if graph.outside_buffers and not target.reads_outside_buffers:
        graph = replace(graph, outside_buffers=False)
    return with_versions(graph) if target.format == "tflite" else graph


def _loadable(graph: Graph) -> Graph:
    graph, done, left = mended(graph)
    if done:
        warn(f"LiteRT would refuse {_some_of(done)}, so the TFLite file has it mended")
    if left and not any(is_circle_only(op) for each in graph.subgraphs for op in each.operators):
        warn(
            f"LiteRT refuses {_some_of(left)}. A run mends that, but the file is saved as it is: "
            'quantize with target="litert" to mend it too'
        )
    if graph.format == "tflite" and graph.quantized_for is None:
        return graph
    return ready_for_its_target(graph) if TARGETS[graph.target].micro else with_versions(graph)


def _some_of(faults: list[str]) -> str:
    return faults[0] + (f" and {len(faults) - 1} more" if faults[1:] else "")


def _is_edited(tensor: Tensor) -> bool:
    return isinstance(tensor.data, EncodedBlob)


def _first_of(graph: Graph, keys: list[Key]) -> str:
    return mention(graph, keys[0]) + (f" and {len(keys) - 1} more" if keys[1:] else "")


def _warn_of_unread_ggml(graph: Graph) -> None:
    """`replace` can put GGML blocks where only a stand-in DEQUANTIZE takes them."""
    blocks = (key for key, t in graph.constants() if t.dtype.kind == "ggml" and _is_edited(t))
    if keys := [key for key in blocks if Constant(graph, key).unpacking.operators]:
        warn(
            f"ONE reads GGML blocks only in FULLY_CONNECTED and GATHER, so with "
            f"{_first_of(graph, keys)} only tensorlab's simulation runs the file"
        )


def _warn_of_new_hybrids(graph: Graph, decoded: set[Key]) -> None:
    """A circle file does not say whether its codes were meant for hybrid kernels."""
    coded = (key for key, t in graph.constants() if t.dtype.kind == "int" and t.quant)
    consts = (Constant(graph, key) for key in coded if key not in decoded)
    keys = [
        const.key
        for const in consts
        if const.affine_readers and const.feeds_floats and not const.is_hybrid
        if not _is_edited(const.tensor)
    ]
    if keys:
        warn(
            f"LiteRT's layers read {_first_of(graph, keys)} with hybrid kernels, which also round "
            'the activations. To keep those exact, quantize with target="litert"'
        )


def _litert_misreads(const: Constant) -> bool:
    graph, tensor = const.graph, const.tensor
    if graph.format == "tflite" and not _is_edited(tensor):
        return False
    if not can_be_decoded(tensor.dtype) or not tensor.quant or tensor.sparsity:
        return False
    if not const.direct_uses or not const.feeds_floats or fault_of(graph, const.key):
        return False
    data, subgraph = load(graph, const.key), graph.subgraphs[const.key[0]]
    exact = isinstance(tensor.data, EncodedBlob) and tensor.data.data.notes.get(WEIGHTS_ONLY)
    return data.quantization is not None and not all(
        reads_directly(
            subgraph, subgraph.operators[at], position, data, LITERT.name, dynamic=not exact
        )
        for at, position in const.direct_uses
    )

"""The fixed-point factors with which an integer layer rescales its accumulator."""

from collections.abc import Iterator, Sequence

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._core.fixed_point import q31
from tensorlab._core.graph import ABSENT, Graph, Operator, Subgraph, Tensor
from tensorlab._formats.dumps.description import Json
from tensorlab._ops.operators import fused_activation, rule_of
from tensorlab._targets import TARGETS


def rounding_of(op: Operator, tensors: Sequence[Tensor], *, is_micro: bool) -> str:
    """Which of `ROUNDINGS` LiteRT's reference kernel or TFLite Micro's uses, as usually built."""
    if op.type == "FULLY_CONNECTED" and not is_micro:
        return "float"
    is_sum = op.type == "BATCH_MATMUL" or rule_of(op).affine is not None
    return "short" if is_sum and tensors[op.outputs[0]].dtype.name == "int16" else "double"


def integer_layers(graph: Graph, kernels: object) -> Iterator[Json]:
    """A manifest entry for each convolution and fully connected layer that runs in integers."""
    micro_kernels = {t.kernels for t in TARGETS.values() if t.micro and t.npu is None}
    is_micro = (kernels or TARGETS[graph.target].kernels) in micro_kernels
    for number, subgraph in enumerate(graph.subgraphs):
        for at, op in enumerate(subgraph.operators):
            if layer := _layer(subgraph, op):
                layer["rounding"] = rounding_of(op, subgraph.tensors, is_micro=is_micro)
                yield {"subgraph": number, "operator": at, "type": op.type, **layer}


def _layer(subgraph: Subgraph, op: Operator) -> Json | None:
    rule = rule_of(op)
    if rule.affine is None or not op.outputs:
        return None
    source, weight, bias = map(op.input, rule.affine)
    indices = {"input": source, "weight": weight, "output": op.outputs[0]}
    if not all(map(subgraph.has, indices.values())):
        return None
    x, w, y = (subgraph.tensors[index] for index in indices.values())
    axis = rule.operand(rule.affine[1]).channel_axis or 0
    if axis >= len(w.shape) or not (_scales(x).size == _scales(y).size == 1):
        return None
    channels = w.shape[axis]
    if _scales(w).size not in (1, channels) or not 0 < channels <= 8 * w.nbytes:
        return None
    multiplier, shift = q31(np.broadcast_to(_scales(x) * _scales(w) / _scales(y), channels))
    return {
        "name": y.name,
        **indices,
        "bias": None if bias == ABSENT else bias,
        "input_zero_point": _zero_point(x),
        "output_zero_point": _zero_point(y),
        "activation": fused_activation(op),
        "multiplier": multiplier.tolist(),
        "shift": shift.tolist(),
    }


def _scales(tensor: Tensor) -> Array:
    """The scales of an integer tensor as doubles; none if any is unusable."""
    if tensor.dtype.kind != "int" or tensor.quant is None or tensor.quant.scale is None:
        return np.empty(0)
    scale = tensor.quant.scale
    return scale.astype(np.float64) if np.all(np.isfinite(scale) & (scale > 0)) else np.empty(0)


def _zero_point(tensor: Tensor) -> int:
    found = tensor.quant.zero_point if tensor.quant else None
    return 0 if found is None or not found.size else int(found[0])

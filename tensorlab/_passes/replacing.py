"""Giving constants new values, so that their layers still compute what those values mean."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tensorlab._core.data import TensorData, is_narrow
from tensorlab._core.dtypes import DType, TargetName
from tensorlab._core.errors import ArgumentError, TensorKeyError, UnsupportedError, warn
from tensorlab._core.graph import ABSENT, Change, Graph, Key, Operator
from tensorlab._core.keys import mention
from tensorlab._core.quantization import Quantization, accumulator_scale, parameters_at
from tensorlab._formats.constants import fault_of, load, quantization_of
from tensorlab._formats.packings import as_stored_if_held
from tensorlab._numerics.alignment import in_order_of
from tensorlab._numerics.arithmetic import round_away
from tensorlab._numerics.tensor import quantize_with
from tensorlab._ops.inference import dims_of
from tensorlab._ops.operators import rule_of
from tensorlab._passes.constants import Constant
from tensorlab._passes.wiring import WeightWiring
from tensorlab._targets import LITERT, TARGETS, Kernel


def replace_constants(
    graph: Graph, values: Mapping[Key, TensorData], target: TargetName
) -> tuple[Graph, list[Change]]:
    """The model with these values, and a report."""
    wiring = WeightWiring(graph, target)
    consts = {key: Constant(graph, key) for key in values}
    rescaled: set[Key] = set()
    # Biases come last: one whose weight has new scales goes straight onto the grid that they give.
    for key in sorted(values, key=lambda key: _is_bias(consts[key])):
        const = consts[key]
        if key in rescaled and len(const.layers) == 1:
            continue
        data, clauses = stored_form(const, values[key])
        _store(wiring, const, data, clauses)
        new = data.quantization
        if new is not None and not const.feeds_floats and new != _old_scales(const):
            _rescale_biases(wiring, const, new, values)
            rescaled.update(bias for bias, _ in biases_of(const))
    return wiring.finish_for_kernels(), wiring.changes


def stored_form(const: Constant, given: TensorData) -> tuple[TensorData, list[str]]:
    """What the constant will hold in place of `given`, and how that differs from it."""
    data, clauses = _fitted(const, given)
    convert = _for_floats if const.feeds_floats else _for_exact_use
    return convert(const, data, clauses), clauses


def biases_of(const: Constant) -> list[tuple[Key, Quantization]]:
    """The bias and the input's scales of each integer layer whose weight this is."""
    graph, number = const.graph, const.key[0]
    found = []
    for op, operand in const.layers:
        affine = rule_of(op).affine
        if affine and operand.role == "weight" and op.input(affine[2]) != ABSENT:
            bias = number, op.input(affine[2])
            inputs = quantization_of(graph, (number, op.input(affine[0])))
            if inputs is not None and graph.tensor(bias).is_constant:
                found.append((bias, inputs))
    return found


def _store(wiring: WeightWiring, const: Constant, data: TensorData, clauses: list[str]) -> None:
    editor = wiring.editor(const.key[0])
    if const.feeds_floats:
        routes = wiring.put(const.key, data, dynamic=const.is_hybrid)
        clauses = [*clauses, *wiring.describe(data, routes, const.is_hybrid)]
    else:
        if const.tensor.sparsity:
            wiring.unwire(const.key)
        editor.store(const.key[1], data)
        for node, _ in wiring.uses(const.key) if data.dtype != const.tensor.dtype else ():
            if kernel := _kernel_for(const, node.op, data.dtype):
                editor.replace(node, replace(node.op, version=kernel.version))
    form = f"{data.dtype}/{data.quantization.granularity}" if data.quantization else data.dtype.name
    editor.report(const.key[1], "replaced", "; ".join([form, *clauses]))


def _fitted(const: Constant, data: TensorData) -> tuple[TensorData, list[str]]:
    """`data` in the tensor's own order of axes, and with its scales if it is bare codes."""
    tensor, where = const.tensor, mention(const.graph, const.key)
    if not tensor.is_constant and tensor.count and not tensor.damage:
        raise TensorKeyError(f"{where} is not a constant, so it has no values to replace")
    dims = dims_of(const.graph, const.key)
    ordered = in_order_of(data, dims)
    clauses = [] if ordered is data else ["transposed by dim name"]
    if ordered.shape != tensor.shape:
        raise ArgumentError(
            f"{where} has shape {tensor.shape} with dims {dims}, and the new values {data.shape} "
            f"with dims {data.dims}. The same names in another order are transposed; "
            "anything else must have the tensor's shape"
        )
    old = _old_scales(const)
    if old is not None and data.quantization is None and data.dtype.numpy.kind in "iu":
        clauses.append("the integers were taken as codes for the tensor's own scales")
        ordered = replace(_cast(const, ordered), quantization=old)
    return ordered, clauses


def _is_bias(const: Constant) -> bool:
    return any(operand.role == "bias" for _, operand in const.layers)


def _old_scales(const: Constant) -> Quantization | None:
    return None if fault_of(const.graph, const.key) else quantization_of(const.graph, const.key)


def _for_floats(const: Constant, data: TensorData, clauses: list[str]) -> TensorData:
    """Float layers take whatever can be decoded; the rest goes in as its real values."""
    if not data.dtype.is_numeric:
        raise ArgumentError(f"{mention(const.graph, const.key)} holds numbers, not {data.dtype}")
    q = data.quantization
    if q is None:
        if data.dtype.kind == "int" and data.dtype.bits <= 16:
            where = mention(const.graph, const.key)
            warn(f"{where} gets {data.dtype} values without scales, and takes them as real values")
        is_narrow_float = data.dtype.kind == "float" and data.dtype.bits < 32
        return data if is_narrow_float else data.dequantized(np.float32)
    size, block = q.block_size, q.block_shape
    if size is None or block is None or (block[-1] == size and not data.shape[-1] % size):
        return data
    problem = "its blocks are not whole runs along the last axis"
    warn(f"{mention(const.graph, const.key)} gets the real values as float32, since {problem}")
    clauses.append(f"real values, since {problem}")
    return data.dequantized(np.float32)


def _for_exact_use(const: Constant, data: TensorData, clauses: list[str]) -> TensorData:
    """An operator that reads the stored values fixes their type, and often their scales."""
    old, tensor = _old_scales(const), const.tensor
    if data.dtype == tensor.dtype and data.quantization == old:
        return data
    if data.quantization is None and old is None:
        return _cast(const, data)
    if old is not None and (data.quantization is None or _is_bias(const)):
        clauses.append("rounded to the tensor's own scales")
        return _onto_grid(data, load(const.graph, const.key), old, mention(const.graph, const.key))
    if problem := _misfit(const, data, old):
        raise UnsupportedError(
            f"{mention(const.graph, const.key)} cannot take these codes, as {problem}. Pass "
            ".tl.real() to keep its present type and scales, or quantize the float model again"
        )
    return _with_room_for_biases(const, data, clauses)


def _with_room_for_biases(const: Constant, data: TensorData, clauses: list[str]) -> TensorData:
    """A near-dead channel's scale can be so fine that its bias would saturate."""
    for key, inputs in biases_of(const):
        bias, q = load(const.graph, key), data.quantization
        assert q is not None
        if bias.dtype.kind != "int" or q.scale.size not in (1, bias.count):
            continue
        finest = np.abs(bias.real().ravel()) / bias.dtype.limits[1] / inputs.scale.max()
        finest = finest.max(initial=0) if q.axis is None else finest
        if (faint := q.scale < finest).any():
            scale = np.where(faint, 2 * finest, q.scale)  # the sums need room too
            wider = Quantization(scale, zero_point=q.zero_point, axis=q.axis)
            narrow = data.dtype.limits[0] < 0
            data = quantize_with(data, data.dtype, wider, const.graph.target, narrow=narrow)
            clauses.append(f"{faint.sum()} of its scales were raised, so that the bias fits")
    return data


def _kernel_for(const: Constant, op: Operator, weights: DType) -> Kernel | None:
    """The integer kernel that reads weights of another type, with the same activations."""
    target, tensors = TARGETS[const.graph.target], const.graph.subgraphs[const.key[0]].tensors
    affine = rule_of(op).affine
    if not affine or op.input(affine[1]) != const.key[1]:
        return None
    activations = tensors[op.input(affine[0])].dtype
    if activations.name not in target.weights or not target.takes(activations, weights.name):
        return None
    kernel = target.kernel(replace(op, version=1), tensors, activations, weights.name)
    return kernel if isinstance(kernel, Kernel) else None


def _misfit(const: Constant, data: TensorData, old: Quantization | None) -> str | None:
    """Why an integer layer cannot work with new scales."""
    new = data.quantization
    assert new is not None
    kernels = (_kernel_for(const, op, data.dtype) for op, _ in const.layers)
    if old is None or (data.dtype != const.tensor.dtype and not (const.layers and all(kernels))):
        return f"it is read as {const.tensor.dtype}{' without scales' * (old is None)}"
    if const.unpacking.operators and not const.tensor.sparsity:
        return "both integer and float layers read it"
    for op, operand in const.layers:
        rule = rule_of(op)
        is_filter = bool(rule.affine) and operand.role == "weight"
        if LITERT.passes_forward(op):
            return f"{op.type} fixes its scale"
        per_channel = is_filter and data.dtype.name != "uint8"
        axes = {None, old.axis, const.channel_axis if per_channel else None}
        if new.block_shape is not None or new.axis not in axes:
            return f"{op.type} cannot follow its {new.granularity} scales"
        if is_filter and data.dtype.numpy.kind == "i" and new.zero_point.any():
            return f"{op.type} ignores the zero points of signed weights"
    return None


def _cast(const: Constant, data: TensorData) -> TensorData:
    """`data` in the tensor's own type, which must hold its values."""
    dtype, where = const.tensor.dtype, mention(const.graph, const.key)
    if data.dtype == dtype:
        return data
    if data.dtype.is_numeric and dtype.kind == "float" and dtype.bits >= 32:
        return data.dequantized(dtype.numpy.type)
    if data.dtype.is_numeric and dtype.kind != "string":
        cast = as_stored_if_held(data.stored(), dtype)
        if cast is not None:
            return TensorData.of(cast, data.name, dims=data.dims, dtype=dtype)
    raise ArgumentError(f"{where} is {dtype}, which cannot hold these {data.dtype} values")


def _onto_grid(data: TensorData, like: TensorData, grid: Quantization, where: str) -> TensorData:
    """The real values of `data` as codes of `like`'s type, for the scales given."""
    scale, zero_point, offset = parameters_at(grid, [slice(0, size) for size in data.shape])
    with np.errstate(all="ignore"):
        steps = (data.real(dtype=np.float64) - (0 if offset is None else offset)) / scale
    wanted = round_away(np.where(scale == 0, 0, steps)) + zero_point
    lowest, highest = like.dtype.limits
    lowest += lowest < 0 and not zero_point.any() and is_narrow(like)  # symmetric weights stay so
    codes = np.clip(np.where(np.isnan(wanted), zero_point, wanted), lowest, min(highest, 1 << 62))
    if beyond := np.count_nonzero(codes != wanted):
        warn(f"{beyond} values lie beyond the range of {where}, and saturate")
    return TensorData.of(
        np.asarray(codes), like.name, dims=like.dims, dtype=like.dtype, quantization=grid
    )


def _rescale_biases(
    wiring: WeightWiring, const: Constant, new: Quantization, given: Mapping[Key, TensorData]
) -> None:
    """An integer kernel takes a bias's scale to be the input's times the weight's."""
    graph, number, editor = const.graph, const.key[0], wiring.editor(const.key[0])
    for node, position in wiring.uses(const.key):
        op = node.op
        affine = rule_of(op).affine
        if not affine or position != affine[1] or op.input(affine[2]) == ABSENT:
            continue
        key = number, op.input(affine[2])
        inputs = quantization_of(graph, (number, op.input(affine[0])))
        if inputs is None or not graph.tensor(key).is_constant:
            continue
        bias = load(graph, key)
        source = _fitted(Constant(graph, key), given[key])[0] if key in given else bias
        axis = None if new.axis is None else len(bias.shape) - 1
        grid = Quantization(accumulator_scale(inputs.scale, new.scale), axis=axis)
        reason = f"its scale follows that of {const.tensor.name!r}"
        rescaled = _onto_grid(source, bias, grid, mention(graph, key))
        editor.set_constant(node, affine[2], rescaled, "rescaled", reason)

"""A case as a model in some type, with the right answer. The quantizer has no part in it."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import xarray as xr
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tensorlab._arrays.convert import to_data
from tensorlab._core.dtypes import dtype_of
from tensorlab._core.editing import operator
from tensorlab._core.graph import Graph, QuantParams, Subgraph, Tensor
from tensorlab._core.storage import MemoryBlob
from tensorlab._ops.operators import rule_of
from tensorlab._passes.editor import Editor
from tensorlab._targets import LITERT
from tests.targets.cases import CASES, Case, Fed, Omitted, Real
from tests.targets.runtimes import as_it_is

QUANTIZED = ("int8", "int16", "uint8")
ONE_GRID = ("ADD_N", "AVERAGE_POOL_2D", "DYNAMIC_UPDATE_SLICE", "FILL", "RESIZE_BILINEAR")
ONE_GRID += ("REVERSE_SEQUENCE",)


class Specimen(NamedTuple):
    graph: Graph
    inputs: list
    expected: list
    """The outputs' real values."""


def graph_of(case, operands, outputs):
    """Each operand is None, or its values, its parameters and whether it is a constant."""
    tensors, wired, fed = [], [], []
    for operand in operands:
        wired.append(-1 if operand is None else len(tensors))
        if operand is not None:
            values, quant, is_constant = operand
            fed += [] if is_constant else wired[-1:]
            data = MemoryBlob(values) if is_constant else None
            name = f"operand{len(wired)}"
            tensors.append(Tensor(name, dtype_of(values.dtype), values.shape, data, quant))
    made = tuple(range(len(tensors), len(tensors) + len(outputs)))
    tensors += [
        Tensor(f"result{at}", dtype_of(t), s, None, q) for at, (t, s, q) in enumerate(outputs)
    ]
    options = dict(case.options)
    if case.type in ("ADD", "SUB"):
        options["pot_scale_int16"] = False
    op = operator(case.type, wired, made, version=1 + (case.type == "BROADCAST_TO"), **options)
    if case.type == "CAST":
        op = replace(op, options=None, options_table=None)
    return Graph("tflite", (Subgraph(tuple(tensors), (op,), tuple(fed), made),), version=3)


def float_answer(case, arrays):
    if case.answer:
        return [np.float32(case.answer(*arrays))]
    operands = [
        (values, None, not isinstance(o, Fed | Real))
        for o, values in zip(case.operands, arrays, strict=True)
    ]
    graph = graph_of(case, operands, [(type or "float32", (), None) for type in case.results])
    runner = Interpreter(
        model_content=as_it_is(graph), experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    runner.allocate_tensors()
    for index in graph.subgraphs[0].inputs:
        runner.set_tensor(index, arrays[index])
    runner.invoke()
    return [runner.get_tensor(index) for index in graph.subgraphs[0].outputs]


def draw(case):
    rng = np.random.default_rng(0)
    for operand in case.operands:
        if isinstance(operand, Real):
            values = rng.uniform(operand.low, operand.high, operand.shape)
            yield np.asarray(values * np.abs(values / 4) ** (operand.power - 1), np.float32)
        elif isinstance(operand, Omitted):
            yield np.zeros(operand.size, np.float32)
        else:
            values = operand.values if isinstance(operand, Fed) else operand
            yield np.asarray(values, getattr(values, "dtype", np.int32))


def params(scale, zero_point=0, axis=0):
    scale = np.float32(scale).reshape(-1)
    return QuantParams(scale, np.full(scale.size, zero_point, np.int64), axis)


def grid_for(arrays, dtype, symmetric=False):
    low, high = min(0, *(a.min() for a in arrays)), max(1e-9, *(a.max() for a in arrays))
    limits = np.iinfo(dtype)
    if dtype == "int16" or (symmetric and dtype == "int8"):
        return params(max(high, -low) / limits.max)
    scale = (high - low) / 255
    return params(scale, round(limits.min - low / scale))


def spread(q, rank):
    """The scale and zero point, shaped to broadcast."""
    shape = [-1 if axis == q.axis else 1 for axis in range(rank)]
    return q.scale.reshape(shape).astype(float), q.zero_point.reshape(shape)


def encode(values, q, dtype):
    scale, zero_point = spread(q, values.ndim)
    limits = np.iinfo(dtype)
    return np.asarray(np.clip(np.round(values / scale) + zero_point, limits.min, limits.max), dtype)


def decode(codes, q):
    if q is None or q.scale is None:
        return codes
    scale, zero_point = spread(q, codes.ndim)
    return np.asarray((codes.astype(float) - zero_point) * scale, np.float32)


@cache
def specimen(name, dtype, per_channel=False, rescaled=False):
    """With `rescaled`, the output has a grid of its own: too narrow, if it computes."""
    case = CASES[name]
    op = operator(case.type, (), ())
    rule, arrays = rule_of(op), list(draw(case))
    reals = [at for at, operand in enumerate(case.operands) if isinstance(operand, Real)]
    grids, types = dict.fromkeys(range(len(arrays))), dict.fromkeys(reals, dtype)
    shares = rule.copies or case.type in ONE_GRID
    if dtype in QUANTIZED:
        for at in reals:
            symmetric = case.type == "BATCH_MATMUL" and case.operands[at].is_constant
            grids[at] = grid_for([arrays[i] for i in (reals if shares else [at])], dtype, symmetric)
        if rule.affine:
            source, weight, bias = rule.affine
            types[weight] = "uint8" if dtype == "uint8" else "int8"
            grids[weight] = grid_for([arrays[weight]], types[weight], symmetric=True)
            if per_channel:
                axis = rule.operand(weight).channel_axis
                one = grids[weight]
                steps = np.arange(arrays[weight].shape[axis]) % 3
                zero_points = one.zero_point + (steps * 20 if dtype == "uint8" else 0 * steps)
                grids[weight] = QuantParams(np.float32(one.scale * (1 + steps)), zero_points, axis)
            if bias in reals:
                types[bias] = "int64" if dtype == "int16" else "int32"
                grids[bias] = params(grids[source].scale * grids[weight].scale)
    stored = list(arrays)
    for at in reals:
        stored[at] = (
            encode(arrays[at], grids[at], types[at]) if grids[at] else arrays[at].astype(dtype)
        )
        arrays[at] = np.asarray(decode(stored[at], grids[at]), np.float32)
    expected = float_answer(case, arrays)
    outputs = []
    for at, (type, values) in enumerate(zip(case.results, expected, strict=True)):
        q = None
        if type is None and dtype in QUANTIZED:
            fixed = LITERT.fixed_output(op, dtype_of(dtype))
            q = (
                params(*fixed)
                if fixed
                else grids[reals[0]]
                if shares and case.type != "ADD_N"
                else grid_for([values], dtype)
            )
            if rescaled and not fixed:
                q = params(q.scale * (1.5 if shares else 0.6), q.zero_point[0] // 2)
            expected[at] = decode(encode(values, q, dtype), q)
        elif type is None:
            expected[at] = values.astype(dtype)
        outputs.append((type or dtype, values.shape, q))
    is_fed = [
        isinstance(o, Fed) or (isinstance(o, Real) and not o.is_constant) for o in case.operands
    ]
    operands = [
        None if isinstance(operand, Omitted) else (stored[at], grids[at], not is_fed[at])
        for at, operand in enumerate(case.operands)
    ]
    inputs = [values for values, fed in zip(stored, is_fed, strict=True) if fed]
    return Specimen(graph_of(case, operands, outputs), inputs, expected)


def conversion(type, held, wanted):
    values = np.random.default_rng(0).uniform(0 if type == "CAST" else -3, 4, (4, 8))
    source, result = (
        grid_for([values * reach], dtype) if type != "CAST" and dtype in QUANTIZED else None
        for dtype, reach in ((held, 1), (wanted, 1.2))
    )
    stored = encode(values, source, held) if source else values.astype(held)
    case = Case(type, [], {}, (), None)
    graph = graph_of(case, [(stored, source, False)], [(wanted, values.shape, result)])
    return Specimen(graph, [stored], [stored.astype(wanted) if type == "CAST" else values])


def with_weights(name, activations, scheme):
    """A layer whose weight has some encoding, and channels of different sizes."""
    case, plain = CASES[name], specimen(name, activations)
    arrays, editor = list(draw(case)), Editor(plain.graph)
    rule, at = rule_of(operator(case.type, (), ())), int(case.type != "GATHER")
    axis = rule.operand(at).axis_in(arrays[at].shape)
    weight = xr.DataArray(arrays[at], dims=list("abcd"[: arrays[at].ndim]))
    gains = xr.DataArray(np.float32(1 + np.arange(weight.shape[axis]) % 3), dims=weight.dims[axis])
    codes = (weight * gains).tl.quantize(scheme, **{"dim": axis} if "channel" in scheme else {})
    arrays[at] = codes.tl.real().values
    editor.store(at, to_data(codes))
    expected = float_answer(case, arrays)
    if activations != "float32":
        source, _, bias = rule.affine
        q = params(editor.tensors[source].quant.scale * editor.tensors[at].quant.scale)
        stored = encode(arrays[bias], q, editor.tensors[bias].dtype.name)
        editor.update(bias, quant=q, data=MemoryBlob(stored))
        editor.update(editor.outputs[0], quant=grid_for(expected, activations))
    return Specimen(editor.finish(), plain.inputs, expected)


def error_of(graph, expected, results):
    """The largest error of a runtime's outputs, as a share of each one's range."""
    worst, subgraph = 0.0, graph.subgraphs[0]
    for index, want, got in zip(subgraph.outputs, expected, results, strict=True):
        q = subgraph.tensors[index].quant
        if np.atleast_1d(got).shape != np.atleast_1d(want).shape:  # the next operator would err
            return np.inf
        errors = np.abs(decode(got, q).ravel().astype(float) - want.ravel())
        span = np.abs(want.astype(float)).max()
        if q is not None and q.scale is not None:
            span = max(span, q.scale[0] * 128)
        worst = max(worst, np.nan_to_num(errors.max(), nan=np.inf) / (span or 1))
    return worst

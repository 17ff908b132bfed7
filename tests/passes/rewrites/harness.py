"""Running one rewrite, and what must hold after every one."""

import numpy as np

import tensorlab as tl
from tensorlab._core.dtypes import DTYPES
from tensorlab._core.schemes import Scheme
from tensorlab._formats.constants import load
from tensorlab._formats.rescalings import Rescaling, rescalings_of
from tensorlab._passes.context import Channels, Context, IntegerRequest, Precision, run_passes
from tensorlab._passes.editor import Editor
from tensorlab._passes.rewrites import REWRITES, fully_reported
from tensorlab._targets import TARGETS
from tests.builders import Builder
from tests.integer import noise, sqnr

WINDOW = {"stride_w": 1, "stride_h": 1}


class Net(Builder):
    """A builder that works out names and shapes."""

    def shape(self, index):
        return self.tensors[index].shape

    def number(self, values):
        return self.add_constant(f"c{len(self.tensors)}", np.asarray(values, np.float32))

    def axes(self, *values):
        return self.ints(f"c{len(self.tensors)}", values)

    def uneven(self, count):
        return np.exp(self.rng.uniform(-2.5, 1.5, count))

    def do(self, type, *inputs, shape=None, fused=None, **options):
        inputs = [i if isinstance(i, int) else self.number(i) for i in inputs]
        shape = np.broadcast_shapes(*map(self.shape, inputs)) if shape is None else shape
        options |= {"fused_activation_function": fused} if fused else {}
        return self.op(type, inputs, f"t{len(self.tensors)}", shape, **options)

    def reshape(self, x, *shape):
        return self.do("RESHAPE", x, self.axes(*shape), shape=shape)

    def transpose(self, x, *order):
        return self.do("TRANSPOSE", x, self.axes(*order), shape=[self.shape(x)[a] for a in order])

    def reduce(self, type, x, *axes, keep=True):
        shape = np.zeros(self.shape(x)).sum(axes, keepdims=keep).shape
        return self.do(type, x, self.axes(*axes), shape=shape, keep_dims=keep)

    def layer(self, x, width, type="FULLY_CONNECTED", fused=None, gains=None):
        """One whose output channels differ in size."""
        *rest, depth = self.shape(x)
        gains = self.uneven(width) if gains is None else gains
        bias, normal = self.rng.normal(0, 0.3, width) * gains, self.rng.normal
        if type == "DEPTHWISE_CONV_2D":
            weight = normal(0, 0.4, (1, 3, 3, width)) * gains
            options = WINDOW | {"depth_multiplier": width // depth}
        else:
            shape = (depth,) if type == "FULLY_CONNECTED" else (1, 1, depth)
            weight = (normal(0, depth**-0.5, (width, *shape)).T * gains).T
            options = {"keep_num_dims": True} if type == "FULLY_CONNECTED" else WINDOW
        operands = [x, weight, bias]
        if type == "TRANSPOSE_CONV":
            operands = [self.axes(*rest, width), weight, x, bias]
        return self.do(type, *operands, shape=(*rest, width), fused=fused, **options)


def samples_for(model, count=8, seed=0):
    return noise(model.inputs[0].shape, count, seed)


def rewritten(model, step, scheme="int8/tensor", target="litert", dtype="int8", skip=(), data=None):
    """The model after a pass or a named step, and the sites that it found."""
    data = samples_for(model) if data is None else data

    def observe(ids):
        traces, found = [model.run(x, keep=list(ids)) for x in data], {}
        for index in ids:
            rows = np.stack([trace[index].values for trace in traces])
            rows = rows.reshape(-1, rows.shape[-1])
            found[index] = Channels(rows.min(0), rows.max(0), rows.mean(0), (rows**2).mean(0))
        return found

    request = IntegerRequest(Precision(DTYPES[dtype], Scheme.parse(scheme)))
    context = Context(TARGETS[target], request, observe=observe, skip=skip)
    editor = Editor(model._graph)
    run_passes([REWRITES[step] if isinstance(step, str) else fully_reported(step)], editor, context)
    return tl.Model(editor.finish(), editor.changes), context.sites


def kinds(model):
    return model.operators.type.tolist()


def assert_exact(model, better, sizes=(1e-4, 1, 300), floor=85):
    """On inputs far from the samples too. Keys stay, and each change is reported and recorded."""
    old, new = model._graph.subgraphs[0], better._graph.subgraphs[0]
    assert [t.name for t in new.tensors[: len(old.tensors)]] == [t.name for t in old.tensors]
    assert (new.inputs, new.outputs) == (old.inputs, old.outputs)
    record, reported = rescalings_of(better._graph), set(better.changes.id)
    assert record.keys().isdisjoint((0, index) for index in new.outputs)
    assert {index for _, index in record} <= reported
    assert (old.uses.keys() ^ new.uses.keys()) - {-1} <= reported
    for index in old.uses.keys() & new.uses.keys():
        if old.tensors[index].is_constant:
            before, after = (load(m._graph, (0, index)).real() for m in (model, better))
            expected = record.get((0, index), Rescaling()).apply(before)
            np.testing.assert_allclose(after, expected, rtol=1e-5)
    shared = sorted(old.producers.keys() & new.producers.keys())
    for size in sizes:
        x = size * samples_for(model, 1, seed=1)[0]
        before, after = (m.run(x, keep=shared) for m in (model, better))
        for index in shared:
            expected = before[index].values
            found = record.get((0, index), Rescaling()).undo(after[index].values)
            assert np.array_equal(expected, found) or sqnr(expected, found) > floor, (size, index)


def quantized_sqnr(model, variant, scheme="int8/tensor", dtype="int8", **options):
    data = samples_for(model, 16)
    q = variant.quantize(scheme, activations=dtype, data=data, calibration="minmax", **options)
    return sqnr(*([m.run(x).outputs[0].tl.real().values for x in data[:4]] for m in (model, q)))

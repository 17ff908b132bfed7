"""How the batch passes through each operator: one row of `RULES` each.

A rule is given an operator with at least one batched input. It returns the axis along which the
samples lie in the outputs, or None if these do not grow, and it may rewrite the operator's
parameters. An axis can hold more than the batch (heads, tokens); samples are then outermost.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tensorlab._core.editing import with_input
from tensorlab._core.errors import ArgumentError
from tensorlab._core.graph import Operator
from tensorlab._ops.operators import RULES as OPERATOR_RULES
from tensorlab._passes.editor import Editor
from tensorlab._passes.formulas import Shape


class Prevented(Exception):
    """Why an operator cannot take another batch size, as a clause."""


_MIXES = "it works along the batch axis, so it would mix samples"


def grown(size: int, old: int, new: int) -> int:
    """The size of an axis that holds the samples, once there are `new` of them."""
    if (result := size // old * new) > np.iinfo(np.int32).max:
        raise ArgumentError(f"a batch of {new} needs an axis of {result}, more than a file can say")
    return result


@dataclass
class BatchStep:
    """An operator on its way to the new batch size. `shape` gives the old shapes."""

    editor: Editor
    op: Operator
    axes: dict[int, int]
    """The batch axis of each tensor that has one."""
    old: int
    new: int
    follows_shapes: bool
    """Whether the model has read a shape by now, so that a computed one may adapt by itself."""

    def shape(self, position: int = 0) -> Shape:
        return self.editor.shape(self.op.inputs[position])

    @property
    def result(self) -> Shape:
        return self.editor.shape(self.op.outputs[0])

    def axis(self, position: int = 0) -> int:
        """The batch axis of an input, which must be the only one to have one."""
        batched = [at for at, index in enumerate(self.op.inputs) if index in self.axes]
        if batched != [position]:
            raise Prevented("a weight or parameter of it depends on the batch")
        return self.axes[self.op.inputs[position]]

    def is_fixed(self, position: int) -> bool:
        return self.editor.is_constant(self.op.input(position))

    def numbers(self, position: int) -> list[int]:
        if not self.is_fixed(position):
            raise Prevented("its parameters are only known at run time")
        return list(self.editor.data(self.op.inputs[position]).stored().reshape(-1).tolist())

    def grown(self, size: int) -> int:
        return grown(size, self.old, self.new)

    def set(self, position: int, numbers: list[int]) -> None:
        """Give the operator a parameter of its own, as others may share the old one."""
        old = self.editor.tensors[self.op.inputs[position]]
        name = f"{old.name}_batch{self.new}"
        index = self.editor.constant(np.reshape(numbers, old.shape), old.dtype.numpy, name)
        self.op = with_input(self.op, position, index)

    def grow(self, position: int, axis: int) -> None:
        """Scale one entry of a parameter that is a shape, unless it is inferred or computed."""
        if self.is_fixed(position) and (sizes := self.numbers(position))[axis] > 0:
            sizes[axis] = self.grown(sizes[axis])
            self.set(position, sizes)


def _apart(batch: int, others: list[int], rank: int) -> int:
    if batch in [axis % rank for axis in others]:
        raise Prevented(_MIXES)
    return batch


def _broadcast(step: BatchStep, free: int = 0) -> int:
    """The last `free` axes do not broadcast, but are worked along."""
    shapes = {index: step.editor.shape(index) for index in step.op.inputs if index >= 0}
    from_end = {len(shapes[i]) - step.axes[i] for i in shapes if i in step.axes}
    back = from_end.pop()
    if from_end or back <= free:
        raise Prevented("it would combine one sample with another")
    for index, shape in shapes.items():
        size = shape[-back] if len(shape) >= back else 1
        if size != (step.result[-back] if index in step.axes else 1):
            name = step.editor.tensors[index].name
            raise Prevented(f"its operand {name!r} of shape {shape} would no longer broadcast")
    return len(step.result) - back


def _matmul(step: BatchStep) -> int:
    rows = len(step.shape()) - (1 if step.op.option("adjoint_lhs") else 2)
    if step.op.inputs[1] not in step.axes and step.axis() == rows:
        return len(step.result) - 2
    return _broadcast(step, free=2)


def _along_last(step: BatchStep) -> int:
    return _apart(step.axis(), [-1], len(step.shape()))


def _leading(step: BatchStep, position: int = 0) -> int:
    if step.axis(position) != 0:
        raise Prevented("the samples do not lie along its first axis")
    return 0


def _transposed_conv(step: BatchStep) -> int:
    step.grow(0, 0)
    return _leading(step, 2)


def _dense(step: BatchStep) -> int:
    if step.op.option("keep_num_dims"):
        return _along_last(step)
    rows = step.result[0]
    if math.prod(step.shape()[: step.axis()]) != 1 or rows % step.old:
        raise Prevented("it would interleave the samples")
    return 0


def _same_order(step: BatchStep) -> int:
    """The output holds the same elements in the same order."""
    if math.prod(step.result) != math.prod(step.shape()):
        raise Prevented("its shapes do not agree")
    before = math.prod(step.shape()[: step.axis()])
    for axis, size in enumerate(step.result):
        if math.prod(step.result[:axis]) == before and size % step.old == 0:
            return axis
    raise Prevented("its result has no axis for the samples")


def _reshape(step: BatchStep) -> int:
    axis = _same_order(step)
    sizes = list(step.result)
    sizes[axis] = step.grown(sizes[axis])
    if step.is_fixed(1):
        if -1 in (given := step.numbers(1)) and given[axis] != -1:
            step.set(1, sizes)
        else:
            step.grow(1, axis)
    elif step.op.input(1) >= 0 and not step.follows_shapes:
        step.op = with_input(step.op, 1, step.editor.constant(sizes, "int32"))
    if step.op.option("new_shape"):
        step.op = replace(step.op, options={"new_shape": tuple(sizes)})
    return axis


def _squeeze(step: BatchStep) -> int:
    rank, batch = len(step.shape()), step.axis()
    ones = [axis for axis, size in enumerate(step.shape()) if size == 1]
    gone = [axis % rank for axis in step.op.option("squeeze_dims") or ones]
    if batch in gone:
        return _as_reshape(step)
    step.op = replace(step.op, options_table="SqueezeOptions", options={"squeeze_dims": (*gone,)})
    return batch - sum(axis < batch for axis in gone)


def _as_reshape(step: BatchStep) -> int:
    """For an operator that drops a batch axis of 1: the samples go into the next axis."""
    axis = _same_order(step)
    sizes = [step.grown(size) if at == axis else size for at, size in enumerate(step.result)]
    shape = step.editor.constant(sizes, "int32")
    step.op = Operator("RESHAPE", (step.op.inputs[0], shape), step.op.outputs)
    return axis


def _expand(step: BatchStep) -> int:
    return step.axis() + (step.numbers(1)[0] % len(step.result) <= step.axis())


def _transpose(step: BatchStep) -> int:
    return [axis % len(step.result) for axis in step.numbers(1)].index(step.axis())


def _reduce(step: BatchStep) -> int:
    rank = len(step.shape())
    batch = _apart(step.axis(), step.numbers(1), rank)
    gone = {axis % rank for axis in step.numbers(1)} if len(step.result) < rank else set()
    return batch - sum(axis < batch for axis in gone)


def _along(parameter: int, data: int = 0) -> "Rule":
    """The operator works along the axes that a parameter lists, and keeps the rank."""
    return lambda step: _apart(step.axis(data), step.numbers(parameter), len(step.shape(data)))


def _join(step: BatchStep) -> int:
    axes = {step.axes.get(index) for index in step.op.inputs}
    if len(axes) != 1 or (batch := axes.pop()) is None:
        raise Prevented("some of its inputs do not grow with the batch")
    joined = step.op.option("axis", 0) % len(step.result)
    if step.op.type == "PACK":
        return batch + int(joined <= batch)
    return _apart(batch, [joined], len(step.result))


def _unpack(step: BatchStep) -> int:
    axis = step.op.option("axis", 0) % len(step.shape())
    return _apart(step.axis(), [axis], len(step.shape())) - int(axis < step.axis())


def _size_kept(step: BatchStep) -> int:
    if step.result[step.axis()] != step.shape()[step.axis()]:
        raise Prevented(_MIXES)
    return step.axis()


def _slice(step: BatchStep) -> int:
    step.grow(2, _size_kept(step))
    return step.axis()


def _strided_slice(step: BatchStep) -> int:
    batch, option = step.axis(), step.op.option
    if option("ellipsis_mask") or option("new_axis_mask"):
        raise Prevented("tensorlab does not follow its ellipsis or new axes")
    shrunk = option("shrink_axis_mask", 0)
    axis = batch - int(shrunk & (1 << batch) - 1).bit_count()
    strides = step.numbers(3)
    if batch >= len(strides):
        return axis
    if shrunk >> batch & 1 or strides[batch] != 1 or step.result[axis] != step.shape()[batch]:
        raise Prevented("it picks among the samples")
    masks = {name: option(name, 0) | 1 << batch for name in ("begin_mask", "end_mask")}
    step.op = replace(step.op, options={**(step.op.options or {}), **masks})
    return axis


def _broadcast_to(step: BatchStep) -> int:
    axis = step.axis() + len(step.result) - len(step.shape())
    if step.result[axis] != step.shape()[step.axis()]:
        raise Prevented(_MIXES)
    step.grow(1, axis)
    return axis


def _gather(step: BatchStep) -> int:
    table, indices = (step.axes.get(index) for index in step.op.inputs)
    along = step.op.option("axis", 0) % len(step.shape())
    shared = step.op.option("batch_dims", 0)
    if table is not None and table == indices and table < shared:
        return table
    if table is None and not shared:
        return int(along + step.axis(1))
    batch = _apart(step.axis(), [along, *range(shared)], len(step.shape()))
    return batch if batch < along else batch + len(step.result) - len(step.shape())


def _one_hot(step: BatchStep) -> int:
    return step.axis() + int(step.op.option("axis", 0) % len(step.result) <= step.axis())


def _recurrent(step: BatchStep) -> int:
    """The state, which is in variables, grows too."""
    expected = int(bool(step.op.option("time_major")))
    if step.axis() != expected:
        raise Prevented("the samples do not lie along its batch axis")
    variables = [i for i in step.op.inputs if i >= 0 and step.editor.tensors[i].is_variable]
    step.axes.update(dict.fromkeys(variables, 0))
    return expected


Rule = Callable[[BatchStep], int | None]

RULES: dict[str, Rule] = {
    **{name: _broadcast for name, rule in OPERATOR_RULES.items() if rule.flow == "broadcast"},
    **{name: _leading for name, rule in OPERATOR_RULES.items() if rule.output_layout},
}


def _rule(types: str, rule: Rule) -> None:
    RULES.update(dict.fromkeys(types.split(), rule))


_rule("INSTANCE_NORM", _leading)
_rule("TRANSPOSE_CONV CONV_3D_TRANSPOSE", _transposed_conv)
_rule("SOFTMAX LOG_SOFTMAX L2_NORMALIZATION RMS_NORM TOPK_V2", _along_last)
_rule("FULLY_CONNECTED", _dense)
_rule("BATCH_MATMUL", _matmul)
_rule("RESHAPE", _reshape)
_rule("SQUEEZE", _squeeze)
_rule("EXPAND_DIMS", _expand)
_rule("TRANSPOSE", _transpose)
_rule("MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL ARG_MAX ARG_MIN", _reduce)
_rule("CUMSUM REVERSE_V2", _along(1))
_rule("SPLIT", _along(0, data=1))
_rule("SPLIT_V", _along(2))
_rule("CONCATENATION PACK", _join)
_rule("UNPACK", _unpack)
_rule("PAD PADV2 MIRROR_PAD TILE", _size_kept)
_rule("SLICE", _slice)
_rule("STRIDED_SLICE", _strided_slice)
_rule("BROADCAST_TO", _broadcast_to)
_rule("GATHER", _gather)
_rule("EMBEDDING_LOOKUP", _leading)
_rule("ONE_HOT", _one_hot)
_rule("LSTM RNN SVDF UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN", _recurrent)
_rule("SHAPE RANK", lambda step: None)

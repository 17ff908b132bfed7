"""Gains that no neighbouring layer can undo, kept in a MUL of their own."""

from collections.abc import Collection, Container, Iterable
from dataclasses import replace

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._core.editing import operator
from tensorlab._numerics.balance import least_noise_gains
from tensorlab._ops.operators import fused_activation
from tensorlab._passes.context import Channels, Context
from tensorlab._passes.editor import Editor
from tensorlab._passes.integer.visible import CLAMPS, EVERYTHING, visible_ranges
from tensorlab._passes.rewrites.channels import FIXED, ChannelMap, Scaler
from tensorlab._passes.rewrites.equalization import balance, observe, scale_weights
from tensorlab._passes.rewrites.kernels import can_run
from tensorlab._passes.rewrites.labels import along_last
from tensorlab._passes.rewrites.noise import NoiseModel

_CODES = 255
"""A MUL's constant is a whole number of 255ths, which 8 bits hold exactly."""
_FROM_ZERO = ("RELU", "RELU6")
_WORTHWHILE = 2
"""How many times less noise a layer must give in order to get a MUL."""


def keep_gains_in_muls(editor: Editor, context: Context) -> None:
    """Even out a weight that has one scale, where RELU6 or the like stops equalization."""
    if context.request.default.weights.granularity == "tensor":
        _add_muls(editor, context, None)


def equalize_outputs(editor: Editor, context: Context, outputs: Container[int]) -> None:
    """Even out the outputs of these layers, for MULs that will be wider than 8 bits.

    Each MUL writes the tensor that its layer wrote.
    """
    _add_muls(editor, context, outputs)


def smooth_inputs(editor: Editor, context: Context, tensors: Iterable[int]) -> None:
    """SmoothQuant in a new MUL, between tensors wider than 8 bits and the layers that read them."""
    measure = context.observe
    assert measure
    scalers, sources = ChannelMap(editor).scalers, {}
    for index in tensors:
        readers = [s.node for s in scalers if s.source == index and s.is_dense]
        if readers:
            name = f"{editor.name(index)}/smoothed"
            ones = editor.constant(np.ones(editor.shape(index)[-1]), name=f"{name}/gains")
            copy = editor.add(replace(editor.tensors[index], name=name, quant=None))
            editor.insert(operator("MUL", (index, ones), (copy,)), readers[0])
            for node in readers:
                editor.set_input(node, node.op.inputs.index(index), copy)
            editor.report(copy, "inserted", f"{editor.name(index)!r} with even channels")
            sources[copy] = index

    def with_copies(asked: Collection[int]) -> dict[int, Channels]:
        seen = measure(sorted({sources.get(index, index) for index in asked}))
        return {index: seen[sources.get(index, index)] for index in asked}

    channels = ChannelMap(editor, gains=True)
    muls = [scaler for scaler in channels.scalers if scaler.result in sources]
    balance(channels, replace(context, observe=with_copies), muls, "smoothed", sources.values())


def _add_muls(editor: Editor, context: Context, forced: Container[int] | None) -> None:
    channels = ChannelMap(editor)
    layers = [
        scaler
        for scaler in channels.scalers
        if (forced is None or scaler.result in forced) and _can_hand_over(editor, context, scaler)
    ]
    if not layers:
        return
    seen, visible = observe(channels, context), visible_ranges(editor)
    model = NoiseModel(channels, context, seen)
    for layer in layers:
        # Each is a problem of its own, in which the inputs are fixed and nothing is tied.
        own, ones = np.arange(layer.outputs.size + 1), np.ones(layer.outputs.size + 1)
        ends = _ends(layer, seen[layer.result], visible.get(layer.result, EVERYTHING))
        weight = model.of_weight(layer, FIXED, own[1:])
        middle = model.of_activation(layer.result, layer.outputs, own[1:], ends)
        gains = least_noise_gains([weight, middle], own > 0)
        gains[1:] = _CODES / np.maximum(np.round(_CODES * gains[1:].min() / gains[1:]), 1)
        old, new = weight.power(ones), weight.power(gains) + middle.power(gains)
        output = middle.power(ones)
        is_worthwhile = old + output > _WORTHWHILE * (new + output)
        if (forced is not None or is_worthwhile) and context.admits(layer.result):
            _add_mul(editor, layer, gains[1:])


def _can_hand_over(editor: Editor, context: Context, layer: Scaler) -> bool:
    fused, result = fused_activation(layer.node.op), layer.result
    mul = operator("MUL", (result, result), (result,), fused_activation_function=fused)
    return (fused == "NONE" or fused in CLAMPS) and can_run(editor, context, mul)


def _ends(layer: Scaler, seen: Channels, visible: tuple[float, float]) -> Array:
    """A clamp that moves behind the MUL no longer holds each channel back in front of it."""
    low, high = np.clip(np.array(seen[:2]), *visible)
    floor, ceiling = CLAMPS.get(fused_activation(layer.node.op), EVERYTHING)
    floor, ceiling = max(floor, visible[0]), min(ceiling, visible[1])
    low = np.full_like(low, floor) if low.min() <= floor else low
    return np.array([low, np.full_like(high, ceiling) if high.max() >= ceiling else high])


def _add_mul(editor: Editor, layer: Scaler, gains: Array) -> None:
    node, result, fused = layer.node, layer.result, fused_activation(layer.node.op)
    scale_weights(editor, layer, np.ones(layer.inputs.size), gains, "equalized")
    name = f"{editor.name(result)}/equalized"
    middle = editor.add(replace(editor.tensors[result], name=name, quant=None))
    undoing = editor.constant(1 / gains, name=f"{name}/gains")
    editor.set_outputs(node, middle)
    editor.set_options(node, fused_activation_function="RELU" if fused in _FROM_ZERO else "NONE")
    mul = operator("MUL", (middle, undoing), (result,), fused_activation_function=fused)
    editor.insert(mul, node.next)
    editor.note_rescaling(middle, "multiply", along_last(gains, len(editor.shape(middle))))
    why = f"its layer's channels, multiplied by up to {gains.max():.3g}, which a MUL undoes"
    editor.report(middle, "inserted", why)
    editor.report(undoing, "inserted", f"it gives {editor.name(result)!r} its old units")

"""Scaling channels to like sizes, and undoing that in the weights that read them.

Equalization (Nagel et al. 2019) does this between layers, and SmoothQuant (Xiao et al. 2022)
between a norm's gains and the layers behind it. Here both take the gains that leave the least
rounding noise, which balances weights and activations as the scheme requires.
"""

from collections.abc import Container, Iterable, Mapping

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._core.graph import ABSENT
from tensorlab._numerics.balance import least_noise_gains
from tensorlab._ops.operators import rule_of
from tensorlab._passes.context import Channels, Context
from tensorlab._passes.editor import Editor
from tensorlab._passes.rewrites.channels import ChannelMap, Scaler
from tensorlab._passes.rewrites.labels import varies_only_last
from tensorlab._passes.rewrites.noise import NoiseModel
from tensorlab._passes.rewrites.scaling import Step, along, rescale_constant

_GAINS_PER_OCTAVE = 4
"""Finer gains would give nothing, and take more room in the model's record of them."""


def equalize(editor: Editor, context: Context) -> None:
    channels = ChannelMap(editor)
    balance(channels, context, channels.scalers, "equalized")


def smooth(editor: Editor, context: Context) -> None:
    channels = ChannelMap(editor, gains=True)
    balance(channels, context, [s for s in channels.scalers if s.bias_at is None], "smoothed")


def balance(
    channels: ChannelMap,
    context: Context,
    writers: Iterable[Scaler],
    action: str,
    wide: Container[int] = (),
) -> None:
    """Choose and apply gains for the channels that some scalers write. Each scaler is a site."""
    is_free, is_met = np.zeros((2, channels.count), bool)
    for scaler in writers:
        groups = channels.group[scaler.outputs]
        groups = groups[channels.is_free[groups] & ~is_met[groups]]
        if groups.size:
            is_met[groups], is_free[groups] = True, context.admits(scaler.result)
    if not is_free.any():
        return
    moves = is_free[channels.group]
    rounded = _rounded_activations(channels, moves)
    model = NoiseModel(channels, context, observe(channels, context, rounded), wide)
    scalers = [s for s in channels.scalers if moves[s.inputs].any() or moves[s.outputs].any()]
    group = channels.group
    noises = [model.of_activation(i, labels, group[labels]) for i, labels in rounded.items()]
    noises += [model.of_weight(s, group[s.inputs], group[s.outputs]) for s in scalers]
    gains = least_noise_gains(noises, is_free)
    gains = 2 ** (np.round(np.log2(gains) * _GAINS_PER_OCTAVE) / _GAINS_PER_OCTAVE)
    _apply(channels, gains[group], action)


def observe(
    channels: ChannelMap, context: Context, more: Iterable[int] = ()
) -> Mapping[int, Channels]:
    """What a `NoiseModel` needs. Channels that held infinities or NaN count as empty."""
    assert context.observe, "this rewrite needs to see activations"
    ends = (index for scaler in channels.scalers for index in (scaler.source, scaler.result))
    seen = context.observe(sorted({*ends, *more}))
    return {
        index: Channels(*np.nan_to_num(np.array(each, float), posinf=0, neginf=0))
        for index, each in seen.items()
    }


def _rounded_activations(channels: ChannelMap, moves: Array) -> dict[int, Array]:
    """The labels of the tensors that will be scaled, without those that only copy another."""
    editor, found, counted = channels.editor, {}, set()
    for index, labels in channels.labels.items():
        node = editor.producer(index)
        assert node
        rule = rule_of(node.op)
        if rule.copies and not rule.merges and node.op.inputs[0] in counted:
            counted.add(index)
        elif varies_only_last(labels) and moves[labels].any():
            counted.add(index)
            found[index] = np.broadcast_to(labels.ravel(), editor.shape(index)[-1:])
    return found


def _apply(channels: ChannelMap, gains: Array, action: str) -> None:
    editor = channels.editor
    for scaler in channels.scalers:
        scale_weights(editor, scaler, gains[scaler.inputs], gains[scaler.outputs], action)
    for node, position in channels.terms:
        if (labels := channels.labels.get(node.op.outputs[0])) is not None:
            change = (action, "it is scaled like the channels that it meets")
            rescale_constant(editor, node, position, [("multiply", gains[labels])], change)
    for index, labels in channels.labels.items():
        if ((own := gains[labels]) != 1).any():
            editor.note_rescaling(index, "multiply", own)
            why = f"its channels were multiplied by {own.min():.3g} to {own.max():.3g}"
            editor.report(index, action, why)


def scale_weights(editor: Editor, scaler: Scaler, before: Array, after: Array, action: str) -> None:
    """Make a scaler undo the gains `before` on its input, and put those `after` on its output."""
    node, rank = scaler.node, len(editor.shape(scaler.node.op.inputs[scaler.weight_at]))
    steps: list[Step] = [
        ("divide", along(before, scaler.input_axis, rank)),
        ("multiply", along(after, scaler.output_axis, rank)),
    ]
    sides = [(before, "undoes", scaler.source), (after, "gives", scaler.result)]
    parts = [f"{verb} the gains of {editor.name(i)!r}" for g, verb, i in sides if (g != 1).any()]
    rescale_constant(editor, node, scaler.weight_at, steps, (action, f"it {' and '.join(parts)}"))
    if scaler.bias_at is not None and node.op.input(scaler.bias_at) != ABSENT:
        change = (action, "it is scaled like its layer's output")
        rescale_constant(editor, node, scaler.bias_at, [("multiply", after)], change)

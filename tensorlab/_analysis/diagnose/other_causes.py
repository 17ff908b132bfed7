"""What no grid or weight explains: the data, the kernels, or a difference between the graphs."""

import math
from collections.abc import Sequence

import numpy as np

from tensorlab._analysis.compare import compare
from tensorlab._analysis.compare.cut import cut_apart
from tensorlab._analysis.diagnose.fixes import Fixes
from tensorlab._analysis.diagnose.outputs import BothModels, Run, Yardstick
from tensorlab._analysis.diagnose.twin import Twin
from tensorlab._analysis.diagnose.wording import Explanation, count, decibels, number, percent, span
from tensorlab._analysis.sensitivity.metrics import energies, sqnr_of
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError, collecting_warnings
from tensorlab._core.graph import Key
from tensorlab._formats.constants import load
from tensorlab._ops.operators import rule_of
from tensorlab._runtime.frames import like, state_positions
from tensorlab._runtime.input_ranges import held_range
from tensorlab._runtime.session import Session
from tensorlab._runtime.simulation import tensor_grid

_OUTSIDE, _SLIVER = 0.1, 0.25
"""In widths of an input's range."""
_KERNEL_STEPS = 2
"""Sound kernels differ from exact arithmetic by a step or so."""


def misfit_input(
    twin: Twin, both: BothModels, runs: Sequence[Run], yardstick: Yardstick, noise: float
) -> tuple[Explanation, float] | None:
    """An input whose data lies elsewhere than its range, and the share that moving it there saves.

    Every other range was calibrated on the same data as this one, so the whole model is off, and
    mending the input's grid alone would show nothing.
    """
    state = {fed for fed, _ in state_positions(twin.entry, runs[0].sample)}
    for at, key in enumerate(twin.entry.inputs):
        arrays, held = [run.sample[at] for run in runs], held_range(twin.model, key)
        if held is None or at in state or not all(x.dtype.kind == "f" and x.size for x in arrays):
            continue
        (low, high, bits), width = held, held[1] - held[0]
        least, most = min(float(x.min()) for x in arrays), max(float(x.max()) for x in arrays)
        is_outside = max(low - least, most - high) > _OUTSIDE * width
        if not least < most or not (is_outside or max(most, 0) - min(least, 0) < _SLIVER * width):
            continue
        moves = _moves((least, most), (low, high))
        saved, (gain, offset) = max(
            (1 - _noise_if_moved(both, runs, yardstick, at, *move) / noise, move) for move in moves
        )
        if is_outside:
            clipped = np.mean([np.mean((x < low) | (x > high)) for x in arrays])
            effect = f"{percent(float(clipped))} of the values are clipped"
        else:
            levels = round((most - least) / width * (2**bits - 1)) + 1
            effect = f"it uses {levels:,} of {2**bits:,} levels"
        change = f"x * {gain:.3g}" + (f" {'+-'[offset < 0]} {abs(offset):.3g}" if offset else "")
        message = (
            f"The data runs from {span((least, most))}, but the model was calibrated for "
            f"{span((low, high))}, so {effect}, and the ranges behind it are off too."
        )
        fix = (
            f"Prepare the data as it was for calibration: {change} would fit. If this data is "
            "right, the calibration was wrong: quantize again on data like this."
        )
        return Explanation(key, "input-mismatch", message, fix, (low, high), (least, most)), saved
    return None


def _moves(data: tuple[float, float], grid: tuple[float, float]) -> list[tuple[float, float]]:
    """Gains and offsets that bring the data into the grid: by scale alone, and end to end."""
    gain = (grid[1] - grid[0]) / (data[1] - data[0])
    offset = grid[0] - data[0] * gain
    scaled = max(map(abs, grid)) / max(map(abs, data))
    if abs(offset) < _OUTSIDE * (grid[1] - grid[0]):
        return [(scaled, 0.0)]
    return [(scaled, 0.0), (gain, offset)]


def _noise_if_moved(
    both: BothModels, runs: Sequence[Run], yardstick: Yardstick, at: int, gain: float, offset: float
) -> float:
    def moved(run: Run) -> Run:
        given = list(run.given)
        given[both.feeds[at]] = run.sample[at] * np.float32(gain) + np.float32(offset)
        return both(like(run.given, given))

    try:
        others = list(map(moved, runs))
    except ArgumentError:  # the reference gives NaN for such data
        return math.inf
    return yardstick.noise([run.wanted for run in others], [run.got for run in others])


def faulty_kernel(twin: Twin, runs: Sequence[Run], kernels: str) -> Explanation | None:
    """The operator whose real results are furthest from exact arithmetic on its real inputs."""
    model, totals = twin.model, dict[Key, Array]()
    with Session(model, "all", twin.signature, kernels) as real:
        graph, fed = cut_apart(real.entry, real.keys)
        with Session(graph, real.keys, twin.signature, "simulated") as exact:
            for run in runs:
                got = real(run.sample)
                inputs = [*run.sample, *(np.nan_to_num(got[key].real()) for key in fed)]
                for key, data in exact(like(run.sample, inputs)).items():
                    if twin.maker(key) and data.count and data.dtype.is_numeric:
                        wanted, values = data.real(), got[key].real()
                        sums = np.array(
                            [*energies(wanted, values), _beyond(twin, key, wanted, values)]
                        )
                        totals[key] = totals.get(key, 0) + sums / len(runs)
    strays = {key: sums for key, sums in totals.items() if sums[2]}
    worst = max(strays, key=lambda key: strays[key][1] / (strays[key][0] or 1), default=None)
    return None if worst is None else _explain_kernel(twin, worst, *strays[worst].tolist())


def _beyond(twin: Twin, key: Key, wanted: Array, got: Array) -> float:
    """The share of values that are further off than a sound kernel's."""
    grid = tensor_grid(twin.model, key)
    allowed = _KERNEL_STEPS * grid.scale if grid else 1e-4 * np.abs(wanted).max()
    return float(np.mean(np.abs(got - wanted) > allowed * 1.01)) if got.shape == wanted.shape else 1


def _explain_kernel(twin: Twin, key: Key, signal: float, noise: float, share: float) -> Explanation:
    op, fixes, grid = twin.maker(key), Fixes(twin), tensor_grid(twin.model, key)
    assert op
    left = decibels(sqnr_of(noise / signal)) if signal else "no signal"
    kept = fixes.keep_float(key)
    as_float = f"keep this operator in float: {kept}." if kept else "keep this operator in float."
    affine = rule_of(op).affine
    if (
        affine
        and grid is None
        and twin.model.tensor((key[0], op.inputs[affine[1]])).dtype.kind == "int"
    ):
        return Explanation(
            key,
            "too-few-bits",
            f"Its hybrid {op.type} rounds the input to 8 bits as it runs, which leaves its "
            f"results {left}.",
            f"Quantize the weights only, without activations='dynamic', or {as_float}",
        )
    facts = (
        f"{percent(share)} of the results of its {op.type} kernel are "
        f"{'more than two steps' if grid else 'well'} away from exact arithmetic, which leaves "
        f"it {left}."
    )
    if (reach := _largest_sum(twin, key)) >= 2**31:
        return Explanation(
            key,
            "overflow",
            f"The layer's integer sums can reach {number(reach)}, but 32 bits end at "
            f"{number(2**31)}. {facts}",
            "Quantize the reference again, which keeps a bias within range and gives an int16 "
            f"layer the 64-bit bias that selects wide sums. Or {as_float}",
        )
    return Explanation(
        key, "kernel-arithmetic", facts, f"See what lint() says of it, or {as_float}"
    )


def _largest_sum(twin: Twin, key: Key) -> float:
    """A bound for a layer's accumulator, unless that has 64 bits."""
    op, model = twin.maker(key), twin.model
    if not (op and (affine := rule_of(op).affine)):
        return 0
    x, weight, bias = ((key[0], op.input(at)) for at in affine)
    grid, has_bias = tensor_grid(model, x), bias[1] >= 0 and model.tensor(bias).is_constant
    if not (grid and model.tensor(weight).is_constant) or (
        has_bias and model.tensor(bias).dtype.bits > 32
    ):
        return 0
    data = load(model, weight)
    codes = np.moveaxis(np.abs(data.stored().astype(np.int32)), data.channel_axis or 0, 0)
    sums = codes.reshape(len(codes), -1).sum(1, dtype=float)
    sums *= max(abs(limit - grid.zero_point) for limit in grid.dtype.limits)
    return float(
        (sums + (np.abs(load(model, bias).stored().astype(float)) if has_bias else 0)).max()
    )


def differing_graph(
    twin: Twin, runs: Sequence[Run], signature: str | None, noise: float
) -> Explanation:
    """Where the twin leaves the reference, although it has its weights and rounds nothing."""
    apart = f"Even with nothing rounded, the output only reaches {decibels(sqnr_of(noise))}"
    if twin.inherited.ranges:
        return Explanation(
            twin.entry.outputs[0],
            "graph-differs",
            f"{apart}. The reference rounds its activations too, and that counts as error.",
            "Use a plain float model as the reference. dequantize() makes one of an integer model.",
        )
    if unmatched := twin.unmatched_weights():
        return Explanation(
            unmatched[0],
            "graph-differs",
            f"This and {count(len(unmatched) - 1, 'more weight')} have no match in the reference, "
            f"so they can only be measured together. With nothing else rounded, the output "
            f"reaches {decibels(sqnr_of(noise))}.",
            "If the model was rewritten before it was quantized, use the rewritten float model as "
            "the reference. Otherwise, check that it was made from this very reference.",
        )
    with collecting_warnings():
        table = compare(
            twin.reference, twin.graph, [run.given for run in runs], signature=signature
        )
    computed = table.query("kind in ('activation', 'output') and match != 'unmatched'")
    key, local = twin.entry.outputs[0], ""
    for row in computed.head(1).to_dict("records"):
        key = int(row["subgraph_b"]), int(row["id_b"])
        local = f" They part here, where the two agree to {decibels(row['sqnr'])}."
    return Explanation(
        key,
        "graph-differs",
        f"{apart}, so the two graphs do not compute the same function.{local}",
        "Check this operator's options and operands against the reference's, and that the model "
        "was made from this very reference. compare() lists the tensors that have no match.",
    )

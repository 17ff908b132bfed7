"""Weighing the ranges that a model brings along against those that the user brings."""

from collections.abc import Mapping

from tensorlab._core.errors import warn
from tensorlab._core.graph import Graph, Key
from tensorlab._optimize.options import QuantizeOptions
from tensorlab._passes.context import Inherited, IntegerRequest, Range


def warn_of_earlier_loss(graph: Graph, request: IntegerRequest) -> None:
    types = request.inherited.types
    if types and not _is_conversion(request):
        warn(
            f"{graph.name} is quantized already, with {' and '.join(types)} activations, and was "
            "dequantized first. The precision that its weights lost then does not come back: "
            "start from the float model if you have it"
        )


def with_inherited(
    request: IntegerRequest,
    options: QuantizeOptions,
    measured: Mapping[Key, Range],
    given: Mapping[Key, Range],
) -> dict[Key, Range]:
    """The ranges to use.

    Ranges from training beat a measurement, since the weights were trained for them. So do those
    of a uint8 model that becomes int8. A dict of ranges names single tensors, and beats everything.
    """
    inherited = request.inherited
    is_binding = not inherited.types or (_is_conversion(request) and options.calibration is None)
    pinned: Mapping[Key, Range] = {}
    if isinstance(options.ranges, Mapping):
        given = pinned = {inherited.moved.get(key, key): ends for key, ends in given.items()}
    beaten = pinned if is_binding else {**measured, **given}
    kept = {key: ends for key, ends in inherited.ranges.items() if key not in beaten}
    return {**inherited.implied, **measured, **given, **kept}


def follow_moves(request: IntegerRequest, inherited: Inherited) -> IntegerRequest:
    """Let overrides name a layer by the output that it had before its marker was folded."""
    overrides = [
        each._replace(keys=[inherited.moved.get(key, key) for key in each.keys])
        for each in request.overrides
    ]
    return request._replace(overrides=overrides, inherited=inherited)


def _is_conversion(request: IntegerRequest) -> bool:
    return request.inherited.types == ("uint8",) and request.default.activations.name == "int8"

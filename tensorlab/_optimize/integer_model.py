"""From a float model to a full-integer one: read the request, calibrate, run the passes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from tensorlab._analysis.calibration import calibrate
from tensorlab._analysis.calibration.ranges import read_ranges, read_state
from tensorlab._core.dtypes import DTYPES, DType, TargetName
from tensorlab._core.errors import ArgumentError, UnsupportedError, warn
from tensorlab._core.graph import Change, Graph, Key
from tensorlab._core.keys import resolve
from tensorlab._core.schemes import Scheme
from tensorlab._formats.qconfig import Config, is_config, read_config
from tensorlab._optimize.inherited import follow_moves, warn_of_earlier_loss, with_inherited
from tensorlab._optimize.options import QuantizeOptions
from tensorlab._passes.context import Inherited, IntegerRequest, Precision
from tensorlab._passes.inheriting import inherit
from tensorlab._passes.integer.pipeline import IntegerQuantizer
from tensorlab._passes.overrides import Override, parse_overrides
from tensorlab._passes.rewrites.mediapipe import with_builtin_twins
from tensorlab._passes.weights import SettledWeight
from tensorlab._targets import TARGETS, Target


def quantize_integer(
    graph: Graph,
    options: QuantizeOptions,
    target: TargetName,
    settled: Mapping[Key, SettledWeight],
    inherited: Inherited,
) -> tuple[Graph, list[Change]]:
    """Without a scheme, weights get the target's default. `ranges` win over those from `data`."""
    request = integer_request(graph, options, TARGETS[target])._replace(settled=settled)
    request = follow_moves(request, inherited)
    has_ranges = options.ranges is not None or inherited.ranges
    if options.data is None and (not has_ranges or options.calibration is not None):
        raise ArgumentError(
            f"{request.default.activations} activations need calibrating: pass data= with some "
            "real inputs, or else ranges= from calibrate()"
        )
    known = {} if options.ranges is None else read_ranges(graph, options.ranges)
    quantizer = IntegerQuantizer(graph, TARGETS[target], request)
    measured, state = {}, read_state(graph, options.ranges)
    if options.data is not None:
        lowered = quantizer.graph_to_calibrate()
        table = _calibrate(lowered, request, options, TARGETS[target])
        measured, state = read_ranges(lowered, table), state + read_state(lowered, table)
    warn_of_earlier_loss(graph, request)
    return quantizer.finish(with_inherited(request, options, measured, known), state)


def measure_ranges(
    graph: Graph, options: QuantizeOptions, target: Target
) -> tuple[Graph, list[Change], pd.DataFrame]:
    """The plain float model that `quantize` would work on, how it came about, and its ranges."""
    graph, replaced = with_builtin_twins(graph)
    graph, inherited, undone = inherit(graph)
    request = follow_moves(integer_request(graph, options, target), inherited)
    quantizer = IntegerQuantizer(graph, target, request)
    graph, lowered = quantizer.float_model()
    ranges = _calibrate(quantizer.graph_to_calibrate(), request, options, target)
    return graph, replaced + undone + lowered, ranges


def integer_request(graph: Graph, options: QuantizeOptions, rules: Target) -> IntegerRequest:
    weights, activations = options.weights, options.activations
    if is_config(options.overrides):
        config = read_config(options.overrides, graph)
        default, chosen = _configured(rules, config, weights, activations), _named(graph, config)
    else:
        default = Precision.of(rules, _activation_type(rules, activations), weights)
        chosen = parse_overrides(graph, options.overrides)
    return IntegerRequest(
        default,
        _edge_type(rules, "input_type", options.input_type, default),
        _edge_type(rules, "output_type", options.output_type, default),
        chosen,
        is_output_type_given=options.output_type is not None,
        cut_ranges=options.cut_ranges,
        edges=options.edges,
        end_types=options.end_types,
    )


def _calibrate(
    graph: Graph, request: IntegerRequest, options: QuantizeOptions, rules: Target
) -> pd.DataFrame:
    return calibrate(
        graph,
        options.data,
        rules.calibration if options.calibration is None else options.calibration,
        activations=request.default.activations.name,
        executor=options.executor,
    )


def _type_name(given: object) -> str:
    return np.dtype(given).name if isinstance(given, type) else str(given).lower()


def _activation_type(rules: Target, given: object) -> DType:
    if (name := _type_name(given)) not in rules.weights:
        others = [f", or pass target={t!r}" for t, r in TARGETS.items() if name in r.weights]
        raise UnsupportedError(
            f"target {rules.name!r} has no {name} activations: "
            f"choose {' or '.join(rules.weights)}{''.join(others)}"
        )
    return DTYPES[name]


def _edge_type(rules: Target, argument: str, given: object, default: Precision) -> DType | None:
    if given is None:
        return default.activations
    if (name := _type_name(given)) not in rules.edge_types:
        raise UnsupportedError(
            f"for target {rules.name!r}, {argument} is one of {', '.join(rules.edge_types)}, "
            f"not {name}"
        )
    return None if name == "float32" else DTYPES[name]


def _configured(
    rules: Target, config: Config, weights: Scheme | None, activations: object
) -> Precision:
    """The default precision. As in one-quantize, that of the config beats the arguments."""
    if config.dtype is None and activations is None:
        raise ArgumentError("the config has no default type: pass activations='uint8' or 'int16'")
    dtype = _activation_type(rules, config.dtype or activations)
    if config.dtype and weights and weights.dtype != config.dtype:
        chosen = Precision.of(rules, dtype, None).weights
    else:
        chosen = Precision.of(rules, dtype, weights).weights
    chosen = replace(chosen, granularity=config.granularity or chosen.granularity)
    if weights not in (None, chosen) or (activations and _type_name(activations) != dtype.name):
        warn(f"the config's default ({chosen}, {dtype} activations) replaces the one passed")
    return Precision.of(rules, dtype, chosen)


def _named(graph: Graph, config: Config) -> list[Override]:
    """A config's names are exact: never globs or operator types."""
    return [
        Override(name, "key", Scheme.parse(scheme), [resolve(graph, name)])
        for name, scheme in config.layers.items()
    ]

"""From a plan to the model that it describes."""

from dataclasses import replace

from tensorlab._core.dtypes import Format
from tensorlab._core.errors import ArgumentError, TensorKeyError, UnsupportedError, warn
from tensorlab._core.graph import Graph, Key
from tensorlab._core.keys import mention, resolve
from tensorlab._core.schemes import Scheme
from tensorlab._formats.plans import PlanEntry, PlanRecord
from tensorlab._optimize.options import QuantizeOptions
from tensorlab._optimize.pipeline import Built, run_pipeline
from tensorlab._optimize.plan.sizes import budgeted_size, format_for_target
from tensorlab._passes.overrides import resolve_overrides
from tensorlab._passes.weights import layer_outputs


def apply_plan(graph: Graph, plan: PlanRecord, options: QuantizeOptions) -> Built:
    """The overrides in `options` beat the plan."""
    schemes = _schemes(graph, plan)
    if options.overrides is not None:
        schemes |= resolve_overrides(graph, options.overrides, layer_outputs(graph))
    built = run_pipeline(graph, replace(options, overrides=schemes))
    if plan.max_bytes is not None:
        format = format_for_target(graph, plan.target or graph.target)
        _check_budget(built[0], format, plan.max_bytes)
    return built


def _check_budget(graph: Graph, format: Format, max_bytes: int) -> None:
    try:
        size = budgeted_size(graph, format)
    except UnsupportedError as error:
        warn(f"the plan's model cannot be saved, so its budget was not checked: {error}")
        return
    if size > max_bytes:
        warn(
            f"the model takes {size:,} bytes, over the plan's max_bytes of {max_bytes:,}: "
            "the plan or the model has been changed since it was made"
        )


def _schemes(graph: Graph, plan: PlanRecord) -> dict[Key, Scheme | None]:
    schemes: dict[Key, Scheme | None] = {}
    for entry in plan.weights:
        try:
            key = _key_of(graph, entry)
        except TensorKeyError as error:
            made_for = f", made for {plan.model}," if plan.model else ""
            raise TensorKeyError(f"the plan{made_for} does not fit: {error}") from None
        if key in schemes:
            raise ArgumentError(f"the plan has {mention(graph, key)} twice: keep one of the two")
        if not graph.tensor(key).is_constant:
            raise TensorKeyError(f"the plan names {mention(graph, key)}, which is not a weight")
        schemes[key] = entry.scheme
    return schemes


def _key_of(graph: Graph, entry: PlanEntry) -> Key:
    """The name decides, as exporting again may renumber; the id tells equal names apart."""
    if entry.name is None:
        return resolve(graph, (entry.subgraph, entry.id))
    named = graph.keys_by_name.get(entry.name, [])
    return next((k for k in named if k == (entry.subgraph, entry.id)), None) or resolve(
        graph, entry.name
    )

"""Cutting a sub-model out of a graph."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tensorlab._core.errors import ArgumentError, FormatError
from tensorlab._core.graph import ABSENT, BlockDetails, Graph, Key, Operator, Subgraph, Tensor
from tensorlab._core.keys import mention

# These describe the whole model's inputs, outputs or memory, so they would mislead about a part.
_WHOLE_MODEL_METADATA = (
    "TFLITE_METADATA",
    "OfflineMemoryAllocation",
    "ONE_execution_plan_table",
    "tensorlab_rescalings",
)
_STATE_WRITERS = ("ASSIGN_VARIABLE", "HASHTABLE_IMPORT")


def extract(graph: Graph, inputs: Sequence[Key], outputs: Sequence[Key]) -> Graph:
    """The operators that compute `outputs` from `inputs`, with their tensors renumbered."""
    if not outputs:
        raise ArgumentError("extract needs at least one output")
    if len(homes := {number for number, _ in (*inputs, *outputs)}) > 1:
        raise ArgumentError(f"extract cuts one subgraph, but the keys are in {sorted(homes)}")
    if len(set(inputs)) < len(inputs):
        raise ArgumentError("extract was given the same input twice")
    home = homes.pop()
    part = _cut(graph, home, [index for _, index in inputs], [index for _, index in outputs])
    subgraphs, numbers = [part], {home: 0}
    for subgraph in subgraphs:
        for number in (n for op in subgraph.operators for n in callees(op) if n not in numbers):
            if not 0 <= number < len(graph.subgraphs):
                raise FormatError(f"{graph.name} calls subgraph {number}, which it does not have")
            numbers[number] = len(subgraphs)
            subgraphs.append(graph.subgraphs[number])
    return Graph(
        graph.format,
        tuple(with_callees(subgraph, numbers) for subgraph in subgraphs),
        graph.version,
        graph.description,
        metadata=tuple(m for m in graph.metadata if m.name not in _WHOLE_MODEL_METADATA),
        name=graph.name,
        external_groups=graph.external_groups,
        external_buffers=graph.external_buffers,
        quantized_for=graph.quantized_for,
    )


def _cut(graph: Graph, home: int, inputs: list[int], outputs: list[int]) -> Subgraph:
    whole = graph.subgraphs[home]
    kept = _needed_operators(graph, home, inputs, outputs)
    touched = {*inputs, *outputs}
    for op in kept:
        touched.update(op.inputs, op.outputs, op.intermediates or ())
    for index in list(touched):
        if whole.has(index) and (details := _block_details(whole.tensors[index])):
            touched.update((details.scales, details.zero_points))
    order = sorted(filter(whole.has, touched))
    new = {old: at for at, old in enumerate(order)}
    tensors = [_renumbered(whole.tensors[old], new) for old in order]
    for index in inputs:
        tensors[new[index]] = replace(
            tensors[new[index]], data=None, sparsity=None, is_variable=False
        )

    def written(index: int) -> int:
        if index not in inputs:
            return new.get(index, ABSENT)
        # An operator kept for another of its outputs must not overwrite what is now an input.
        tensors.append(replace(tensors[new[index]], name=f"{whole.tensors[index].name}_unused"))
        return len(tensors) - 1

    operators = tuple(
        replace(
            op,
            inputs=tuple(new.get(index, ABSENT) for index in op.inputs),
            outputs=tuple(map(written, op.outputs)),
            intermediates=op.intermediates and tuple(new.get(i, ABSENT) for i in op.intermediates),
        )
        for op in kept
    )
    return replace(
        whole,
        tensors=tuple(tensors),
        operators=operators,
        inputs=tuple(new[index] for index in inputs),
        outputs=tuple(new[index] for index in outputs),
    )


def _needed_operators(
    graph: Graph, home: int, inputs: list[int], outputs: list[int]
) -> list[Operator]:
    whole = graph.subgraphs[home]
    needed: set[int] = set()
    pending, seen = list(outputs), {ABSENT, *inputs}
    while pending:
        if (index := pending.pop()) in seen:
            continue
        seen.add(index)
        if not whole.has(index):
            raise FormatError(f"{graph.name} uses tensor {index}, which it does not have")
        tensor, found = whole.tensors[index], []
        if index in whole.producers:
            found.append(whole.producers[index])
        elif index in whole.inputs:
            raise ArgumentError(
                f"the outputs also depend on {mention(graph, (home, index))}: "
                "add it, or a tensor on its path, to the inputs"
            )
        if tensor.dtype.name == "resource":  # state is set by operators that nothing reads from
            users = (use.operator for use in whole.uses.get(index, ()))
            found += [at for at in users if whole.operators[at].type in _STATE_WRITERS]
            found += [at for at, op in enumerate(whole.operators) if op.type == "CALL_ONCE"]
        needed.update(found)
        pending += [operand for at in found for operand in whole.operators[at].inputs]
    return [whole.operators[at] for at in sorted(needed)]


def renumbered(whole: Subgraph, order: Sequence[int]) -> Subgraph:
    """The subgraph with only these tensors, in this order."""
    new = {old: at for at, old in enumerate(order)}

    def moved(indices: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(new.get(index, index) for index in indices)

    operators = tuple(
        replace(
            op,
            inputs=moved(op.inputs),
            outputs=moved(op.outputs),
            intermediates=op.intermediates and moved(op.intermediates),
        )
        for op in whole.operators
    )
    return replace(
        whole,
        tensors=tuple(_renumbered(whole.tensors[old], new) for old in order),
        operators=operators,
        inputs=moved(whole.inputs),
        outputs=moved(whole.outputs),
    )


def _block_details(tensor: Tensor) -> BlockDetails | None:
    details = tensor.quant.details if tensor.quant else None
    return details if isinstance(details, BlockDetails) else None


def _renumbered(tensor: Tensor, new: Mapping[int, int]) -> Tensor:
    if tensor.quant and (details := _block_details(tensor)):
        scales, zero_points = new.get(details.scales, ABSENT), new.get(details.zero_points, ABSENT)
        details = replace(details, scales=scales, zero_points=zero_points)
        return replace(tensor, quant=replace(tensor.quant, details=details))
    return tensor


def _call_fields(op: Operator) -> dict[str, int | tuple[int, ...]]:
    """The options that name subgraphs."""
    return {
        name: value
        for name, value in (op.options or {}).items()
        if value is not None and ("subgraph" in name or name == "called_computations")
    }


def callees(op: Operator) -> list[int]:
    values = _call_fields(op).values()
    return [n for value in values for n in (value if isinstance(value, tuple) else (value,))]


def with_callees(subgraph: Subgraph, numbers: Mapping[int, int]) -> Subgraph:
    def renumber(op: Operator) -> Operator:
        fields = {
            name: tuple(numbers[n] for n in value) if isinstance(value, tuple) else numbers[value]
            for name, value in _call_fields(op).items()
        }
        return replace(op, options={**(op.options or {}), **fields}) if fields else op

    return replace(subgraph, operators=tuple(map(renumber, subgraph.operators)))

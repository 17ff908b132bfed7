"""From a recipe to a graph."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tensorlab._core.dtypes import TARGET_OF, Format
from tensorlab._core.errors import ArgumentTypeError, check_choice
from tensorlab._core.graph import Graph, Signature, Subgraph
from tensorlab._core.limits import MAX_RECIPE_BYTES
from tensorlab._formats import files
from tensorlab._formats.recipes import messages
from tensorlab._formats.recipes.messages import ProtoMessage, string
from tensorlab._formats.recipes.noise import check_seed
from tensorlab._formats.recipes.read_operands import OPERAND_FIELDS, OperandReader
from tensorlab._formats.recipes.read_operations import (
    operand_index,
    operation_fields,
    read_operation,
)
from tensorlab._formats.recipes.syntax import Source, parse
from tensorlab._formats.recipes.vocabulary import EXTENSIONS_VERSION, SCHEMA_VERSION

_GRAPH_FIELDS = ("operand", "operation", "input", "output", "name", "omit")
_MODEL_FIELDS = (
    *_GRAPH_FIELDS, "version", "graph", "signature_def", "ext_offset",
    "extensions", "format", "schema_version", "description",
)  # fmt: skip
_UNSIGNED = messages.integer(0, 2**32 - 1)
_EXTENSIONS = messages.integer(1, EXTENSIONS_VERSION, " A newer tensorlab wrote this recipe.")


def read_recipe(recipe: object, *, seed: int = 0, format: str | None = None) -> Graph:
    """Build the graph that a recipe describes, given its text or its path."""
    operands = OperandReader(check_seed(seed))
    source = _source(recipe)
    model = ProtoMessage(source, parse(source), "a recipe", _MODEL_FIELDS)
    if not model.node.values:
        raise model.error("expected operands and operations, but the recipe is empty")
    model.get("extensions", _EXTENSIONS)
    model.get("version", _UNSIGNED)
    graphs = [model, *model.children("graph", _GRAPH_FIELDS)]
    names = [_operand_names(message) for message in graphs]
    subgraphs = [_subgraph(graphs[at], at, names[at], operands) for at in range(len(graphs))]
    fields = ("inputs", "outputs", "signature_key", "subgraph_index")
    return Graph(
        _format(model, subgraphs, format),
        _with_highest_versions(subgraphs),
        version=model.get("schema_version", _UNSIGNED, SCHEMA_VERSION),
        description=model.get("description", string),
        signatures=tuple(_signature(m, names) for m in model.children("signature_def", fields)),
        name=source.name,
        outside_buffers=model.get("ext_offset", messages.boolean, False),
    )


def _source(recipe: object) -> Source:
    if isinstance(recipe, str) and _is_text(recipe):
        text = recipe.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        return Source("recipe", text)
    if not isinstance(recipe, str | os.PathLike):
        raise ArgumentTypeError(f"a recipe is text or a path, not {type(recipe).__name__}")
    path = files.as_path(recipe)
    return Source(path.name, files.read_text(path, MAX_RECIPE_BYTES))


def _is_text(recipe: str) -> bool:
    if "\n" in recipe or not recipe.strip():
        return True
    try:
        return any(mark in recipe for mark in '{}"#') and not Path(recipe).is_file()
    except OSError:  # too long for a path
        return True


def _operand_names(graph: ProtoMessage) -> dict[str, int]:
    indices: dict[str, int] = {}
    for index, operand in enumerate(graph.children("operand", OPERAND_FIELDS)):
        if (name := operand.require("name", string)) in indices:
            operand.warn(f"a second operand is named {name!r}, and hides the first", "name")
        indices[name] = index
    return indices


def default_graph_name(number: int) -> str:
    return f"sub_{number}" if number else "main"


def _subgraph(
    graph: ProtoMessage, number: int, indices: Mapping[str, int], operands: OperandReader
) -> Subgraph:
    listed = enumerate(graph.children("operand", OPERAND_FIELDS))
    unnamed = "name" in graph.all("omit", string)
    return Subgraph(
        tuple(operands.read(message, (number, index)) for index, message in listed),
        tuple(read_operation(m, indices) for m in graph.children("operation", operation_fields())),
        tuple(graph.all("input", operand_index(indices))),
        tuple(graph.all("output", operand_index(indices))),
        None if unnamed else graph.get("name", string, default_graph_name(number)),
    )


def highest_versions(subgraphs: Sequence[Subgraph]) -> dict[str, int]:
    """A recipe's model has one code for each operator, with the highest version asked for."""
    operators = [op for subgraph in subgraphs for op in subgraph.operators]
    return {op.label: op.version for op in sorted(operators, key=lambda op: op.version)}


def _with_highest_versions(subgraphs: Sequence[Subgraph]) -> tuple[Subgraph, ...]:
    highest = highest_versions(subgraphs)
    return tuple(
        replace(s, operators=tuple(replace(op, version=highest[op.label]) for op in s.operators))
        for s in subgraphs
    )


def _signature(message: ProtoMessage, names: Sequence[Mapping[str, int]]) -> Signature:
    number = message.get("subgraph_index", messages.integer(0, len(names) - 1), 0)
    indices = names[number]

    def entry(item: ProtoMessage) -> tuple[str, int]:
        if "tensor_index" in item:
            index = item.require(
                "tensor_index", messages.integer(0, max(indices.values(), default=-1))
            )
        else:
            index = item.require("tensor", operand_index(indices))
        return item.get("name", string, ""), index

    inputs, outputs = (
        tuple(map(entry, message.children(side, ("name", "tensor", "tensor_index"))))
        for side in ("inputs", "outputs")
    )
    return Signature(message.get("signature_key", string), number, inputs, outputs)


def _format(model: ProtoMessage, subgraphs: Sequence[Subgraph], asked: str | None) -> Format:
    stated = model.get("format", messages.enum({"circle": 0, "tflite": 1}))
    only_tflite = any(t.dtype.circle is None for s in subgraphs for t in s.tensors)
    chosen = stated or ("tflite" if only_tflite else "circle") if asked is None else asked
    return "tflite" if check_choice("format", chosen, TARGET_OF) == "tflite" else "circle"

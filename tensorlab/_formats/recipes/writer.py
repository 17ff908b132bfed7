"""From a graph to a recipe."""

from collections import Counter
from collections.abc import Mapping, Sequence

from tensorlab._compute.progress import track
from tensorlab._core.errors import UnsupportedError, warn
from tensorlab._core.graph import Graph, Key, MXDetails, Signature, Subgraph
from tensorlab._core.keys import mention
from tensorlab._core.limits import MAX_EXPLICIT_VALUES
from tensorlab._core.schema import enum_values
from tensorlab._formats.recipes.choices import FillerChoice, with_given_values
from tensorlab._formats.recipes.page import Page
from tensorlab._formats.recipes.reader import default_graph_name, highest_versions
from tensorlab._formats.recipes.stored import stored_count
from tensorlab._formats.recipes.syntax import quote
from tensorlab._formats.recipes.vocabulary import EXTENSIONS_VERSION, SCHEMA_VERSION, Chef
from tensorlab._formats.recipes.write_operands import write_operand
from tensorlab._formats.recipes.write_operations import write_operation
from tensorlab._formats.scales import unstorable_values


def write_recipe(graph: Graph, choices: Mapping[Key, FillerChoice]) -> str:
    """The recipe's text. What it cannot say is in a warning, and in comments at its top."""
    _check_storable(graph)
    _check_size(graph, choices)
    graph = with_given_values(graph, choices)
    page = Page(_chef_for(graph))
    names = [_unique_names(subgraph) for subgraph in graph.subgraphs]
    labels = _buffer_labels(graph, choices)
    _model_fields(page, graph)
    _subgraph(page, graph, 0, names[0], choices, labels)
    for number in range(1, len(names)):
        with page.message("graph"):
            _subgraph(page, graph, number, names[number], choices, labels)
    for signature in graph.signatures:
        _signature(page, signature, names)
    if report := page.report():
        warn("\n  ".join([f"ONE's recipe language cannot express all of {graph.name}.", *report]))
    heading = [f"# A recipe for {page.chef}", *(f"# {line}" for line in report)]
    return "\n".join([*heading, *page.lines, ""])


def _check_storable(graph: Graph) -> None:
    """A scheme that can only be tried would give a text that builds another model, or none."""
    for key, tensor in graph.tensors():
        if reason := unstorable_values(tensor):
            raise UnsupportedError(
                f"a recipe describes a model file, and none can hold {mention(graph, key)}: "
                f"it {reason}. Use another scheme"
            )


def _check_size(graph: Graph, choices: Mapping[Key, FillerChoice]) -> None:
    kept = [graph.tensor(key) for key, choice in choices.items() if not choice.generated]
    count = sum(min(stored_count(tensor), 8 * tensor.nbytes) for tensor in kept)
    if count > MAX_EXPLICIT_VALUES:
        raise UnsupportedError(
            f"{graph.name} has {count:,} explicit values, beyond the limit of "
            f"{MAX_EXPLICIT_VALUES:,} for a recipe: generate the large tensors, or extract a part"
        )


def _chef_for(graph: Graph) -> Chef:
    codes = enum_values("BuiltinOperator")
    types = {op.type for subgraph in graph.subgraphs for op in subgraph.operators}
    only_circle = any(codes.get(type, 0) < 0 for type in types) or any(
        (tensor.dtype.circle or 0) < 0
        or isinstance(tensor.quant and tensor.quant.details, MXDetails)
        for _, tensor in graph.tensors()
    )
    return "circlechef" if only_circle else "tflchef"


def _unique_names(subgraph: Subgraph) -> list[str]:
    """Recipes find operands by name, and read an empty one as an input that was left out."""
    reserved, used = {tensor.name for tensor in subgraph.tensors}, {""}
    names = []
    for index, tensor in enumerate(subgraph.tensors):
        name = tensor.name
        while name in used or (name != tensor.name and name in reserved):
            name = f"{name or 'tensor'}_{index}"
        used.add(name)
        names.append(name)
    return names


def _buffer_labels(graph: Graph, choices: Mapping[Key, FillerChoice]) -> dict[Key, int]:
    """A number for each set of constants that share their bytes, such as tied weights."""
    groups = {
        key: (tensor.data, choices[key].generated and (tensor.dtype, tensor.count))
        for key, tensor in graph.constants()
    }
    shared = [group for group, users in Counter(groups.values()).items() if users > 1]
    labels = {group: label for label, group in enumerate(shared, 1)}
    return {key: labels[group] for key, group in groups.items() if group in labels}


def _model_fields(page: Page, graph: Graph) -> None:
    page.extend(f"extensions: {EXTENSIONS_VERSION} format: {graph.format}")
    if graph.version != SCHEMA_VERSION:
        page.extend(f"schema_version: {graph.version}")
    if graph.description is not None:
        page.extend(f"description: {quote(graph.description)}")
    if graph.outside_buffers:
        (page.add if page.chef == "tflchef" else page.extend)("ext_offset: true")
    for entry in graph.metadata:
        page.lose("metadata", quote(entry.name))
    if graph.archive:
        page.lose("the appended zip archive")
    highest = highest_versions(graph.subgraphs)
    for op in (op for subgraph in graph.subgraphs for op in subgraph.operators):
        if op.version != highest[op.label]:
            page.lose("the lower of an operator's versions", quote(op.label))


def _subgraph(
    page: Page,
    graph: Graph,
    number: int,
    names: Sequence[str],
    choices: Mapping[Key, FillerChoice],
    labels: Mapping[Key, int],
) -> None:
    subgraph = graph.subgraphs[number]
    if subgraph.name is None:
        page.extend('omit: "name"')
    elif subgraph.name != default_graph_name(number):
        page.add(f"name: {quote(subgraph.name)}")
    for index, tensor in enumerate(track(subgraph.tensors, "Writing the recipe")):
        generated = tensor.is_constant and choices[number, index].generated
        write_operand(page, tensor, names[index], generated, labels.get((number, index)))
    for op in subgraph.operators:
        write_operation(page, op, names)
    for side, indices in [("input", subgraph.inputs), ("output", subgraph.outputs)]:
        for index in indices:
            if not subgraph.has(index):
                page.lose(f"an {side} that names no tensor", f"subgraph {number}")
                continue
            page.add(f"{side}: {quote(names[index])}")
            if page.chef == "tflchef" and subgraph.tensors[index].is_constant:
                page.beyond_chef(f"a constant as an {side}", quote(names[index]))
    if subgraph.data_format:
        page.lose("the channels-first mark", f"subgraph {number}")


def _signature(page: Page, signature: Signature, names: Sequence[Sequence[str]]) -> None:
    sides = {"inputs": signature.inputs, "outputs": signature.outputs}
    known = names[signature.subgraph] if 0 <= signature.subgraph < len(names) else ()
    if not known or any(not 0 <= i < len(known) for side in sides.values() for _, i in side):
        page.lose("a signature that names no tensor", quote(signature.key or ""))
        return
    with page.message("signature_def", extension=page.chef == "circlechef"):
        for side, entries in sides.items():
            for name, index in entries:
                page.add(f"{side} {{ name: {quote(name)} tensor: {quote(known[index])} }}")
        if signature.key is not None:
            page.add(f"signature_key: {quote(signature.key)}")
        page.add(f"subgraph_index: {signature.subgraph}")
    if page.chef == "circlechef":
        page.beyond_chef("signatures")

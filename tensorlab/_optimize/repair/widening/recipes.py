"""From a choice of widths to the recipe that gives it."""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import replace
from functools import partial
from typing import cast

import pandas as pd

from tensorlab._core.graph import Change, Key
from tensorlab._ops.operators import rule_of
from tensorlab._optimize.repair.candidate import Recipe
from tensorlab._optimize.repair.rewriting import calibrated, rewritten
from tensorlab._optimize.repair.search import Search
from tensorlab._optimize.repair.widening.groups import INT16, spell_for_int16
from tensorlab._optimize.repair.widening.order import Width, Widths
from tensorlab._optimize.repair.widening.survey import Survey
from tensorlab._passes.context import Context, Pass
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.rewrites import fully_reported
from tensorlab._passes.rewrites.gains import equalize_outputs, smooth_inputs

_TYPES = {Width.INT16: "int16", Width.FLOAT: "float32"}
_HEADROOM = 2

Wide = Mapping[int, Width]
"""By a tensor that the operator writes."""


def widened(search: Search, survey: Survey, widths: Widths) -> tuple[Recipe, Wide]:
    recipe, count = survey.recipe, len(survey.groups)
    groups = [(survey.groups[at], width) for at, width in sorted(widths.items()) if at < count]
    wide: Wide = {_result(survey.editor, node): width for nodes, width in groups for node in nodes}
    results = {index for index, width in wide.items() if width == Width.INT16}
    spelling = fully_reported(partial(spell_for_int16, results=results))
    recipe, wide = _rewritten(search, recipe, spelling, wide, Width.INT16) or (recipe, wide)
    ends = {
        index: INT16 if width == Width.INT16 else None
        for at, width in widths.items()
        if at >= count
        for side in survey.ends[at - count]
        for index in side
    }
    return recipe.with_options(end_types=ends), wide


def overridden(search: Search, recipe: Recipe, wide: Wide) -> Recipe:
    recipe = recipe.with_options(ranges=_wider_ranges(search, recipe, wide))
    names = {index: recipe.source.tensor((0, index)).name for index in wide}
    changes = [
        Change(0, index, names[index], "widened", f"its operator works in {_TYPES[width]}")
        for index, width in wide.items()
    ]
    overrides: dict[Key, str] = {(0, index): _TYPES[width] for index, width in wide.items()}
    return replace(recipe.with_overrides(overrides), changes=[*recipe.changes, *changes])


def with_even_outputs(search: Search, recipe: Recipe, wide: Wide) -> tuple[Recipe, Wide] | None:
    """Even out the 8-bit layers that only wide operators read. A wide MUL undoes that."""
    editor = Editor(recipe.source)
    results = (layer.node.op.outputs[0] for layer in editor.layers())
    readers = {i: _narrowest_reader(editor, i, wide) for i in results if i not in wide}
    found = {index: width for index, width in readers.items() if width}
    if not found:
        return None
    rewrite = fully_reported(partial(equalize_outputs, outputs=found))
    if not (result := _rewritten(search, recipe, rewrite, wide, Width.NARROW)):
        return None
    whole = result[0].source.subgraphs[0]
    muls = {i: w for i, w in found.items() if whole.operators[whole.producers[i]].type == "MUL"}
    return result[0], {**wide, **muls}


def with_smooth_inputs(
    search: Search, recipe: Recipe, wide: Wide, more: Wide
) -> tuple[Recipe, Wide] | None:
    """SmoothQuant in a wide MUL, where 8-bit layers read a wide tensor, or one of `more`."""
    layers, able = list(Editor(recipe.source).layers()), {**wide, **more}
    sources = {layer.operands[0] for layer in layers if layer.operands[0] in able}
    sources -= {layer.operands[0] for layer in layers if layer.node.op.outputs[0] in wide}
    if not sources:
        return None
    rewrite = fully_reported(partial(smooth_inputs, tensors=sorted(sources)))
    wide = {**wide, **{index: able[index] for index in sorted(sources)}}
    return _rewritten(search, recipe, rewrite, wide, min(map(able.__getitem__, sources)))


def describe(recipe: Recipe, wide: Wide) -> str:
    whole, parts = recipe.source.subgraphs[0], []
    for width, name in _TYPES.items():
        labels = Counter(
            whole.operators[whole.producers[i]].label for i in wide if wide[i] == width
        )
        if labels:
            listed = ", ".join(f"{count} {label}" for label, count in labels.most_common())
            parts.append(f"in {name}: {listed}")
    for index, dtype in recipe.options.end_types.items():
        side = "input" if index in whole.inputs else "output"
        parts.append(f"the {side} {whole.tensors[index].name!r} is {dtype or 'float32'}")
    return "; ".join(parts)


def _wider_ranges(search: Search, recipe: Recipe, wide: Wide) -> pd.DataFrame:
    """Sixteen bits can afford a tensor's extremes, and room for samples that go beyond them."""
    editor, ends = Editor(recipe.source), recipe.options.end_types
    usual = extremes = cast(pd.DataFrame, recipe.options.ranges)
    if search.target.calibration != "minmax":
        extremes = cast(pd.DataFrame, calibrated(search, recipe, "minmax").options.ranges)
    indices = [*wide, *ends]
    roomy = [index for index in indices if _has_bits_to_spare(editor, index, wide, ends)]
    changed = extremes[extremes["id"].isin(indices)].copy()
    changed.loc[changed["id"].isin(roomy), ["min", "max"]] *= _HEADROOM
    return pd.concat([usual[~usual["id"].isin(indices)], changed])


def _has_bits_to_spare(editor: Editor, index: int, wide: Wide, ends: Container[int]) -> bool:
    """An 8-bit copy has its source's range, a join may hold small values beside large ones, and
    RSQRT interpolates in a table over its input's range."""
    maker, floor = editor.producer(index), editor.sole_reader(index, "ADD", "MAXIMUM")
    return (
        all(not wide.keys().isdisjoint(node.op.outputs) for node in editor.readers(index))
        and (index in ends or index not in editor.outputs)
        and not (maker and rule_of(maker.op).copies)
        and not editor.sole_reader(floor.op.outputs[0] if floor else index, "RSQRT")
    )


def _rewritten(
    search: Search, recipe: Recipe, rewrite: Pass, wide: Wide, width: Width
) -> tuple[Recipe, Wide] | None:
    """The operators that the pass adds get `width`."""
    added: list[int] = []

    def noting(editor: Editor, context: Context) -> None:
        before = set(editor.nodes())
        rewrite(editor, context)
        added.extend(_result(editor, node) for node in editor.nodes() if node not in before)

    if not (result := rewritten(search, recipe, noting)):
        return None
    widths = {**wide, **dict.fromkeys(added if width else (), width)}
    return result, {i: w for i, w in widths.items() if i in result.source.subgraphs[0].producers}


def _narrowest_reader(editor: Editor, index: int, wide: Wide) -> Width:
    results = [i for node in editor.readers(index) for i in node.op.outputs[:1]]
    if index in editor.outputs or not results:
        return Width.NARROW
    return min(wide.get(result, Width.NARROW) for result in results)


def _result(editor: Editor, node: Node) -> int:
    return editor.activations(node.op.outputs)[0]

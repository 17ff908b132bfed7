"""Trying the exact rewrites of the float model."""

from dataclasses import replace

from tensorlab._optimize.integer_model import measure_ranges
from tensorlab._optimize.repair.candidate import Recipe
from tensorlab._optimize.repair.search import Search


def calibrated(search: Search, recipe: Recipe, method: str | None = None) -> Recipe:
    """The recipe with the ranges that `quantize` would find on all the samples."""
    if not recipe.options.is_integer:
        return recipe
    options = replace(recipe.options, data=search.in_time(search.samples), calibration=method)
    return recipe.with_options(ranges=measure_ranges(recipe.source, options, search.target))

from fnmatch import fnmatchcase

import pytest

import tensorlab as tl
from tensorlab._passes.overrides import parse_overrides


@pytest.mark.parametrize(
    "glob", ["*", "*/weight", "conv*", "conv/?ias", "[ch]*", "h[!x]dden/*", "logits/weight*"]
)
def test_a_glob_finds_what_a_scan_of_all_names_finds(glob):
    graph = tl.sample()._graph
    (override,) = parse_overrides(graph, {glob: "int8"})
    assert override.keys == [key for key, t in graph.tensors() if fnmatchcase(t.name, glob)]

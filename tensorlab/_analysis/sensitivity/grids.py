"""The grid that each activation is tried on."""

from collections.abc import Mapping

from tensorlab._analysis.calibration.ranges import read_ranges
from tensorlab._analysis.compare.topology import Topology
from tensorlab._analysis.sensitivity.job import SensitivityJob
from tensorlab._core.dtypes import DTYPES, FLOAT32
from tensorlab._core.graph import Graph, Key
from tensorlab._numerics.arithmetic import TensorGrid
from tensorlab._ops.entry import entry_of
from tensorlab._ops.operators import fused_activation, rule_of
from tensorlab._runtime.simulation import tensor_grid
from tensorlab._targets import TARGETS


def trial_grids(job: SensitivityJob, quantized: Graph | None) -> dict[Key, TensorGrid]:
    """Those of `quantized`, or without one, those of each tensor's own range.

    A float operator's result counts if it is rounded for the integer operators that read it.
    """
    entry = entry_of(job.graph, job.signature)
    fixed = Topology(job.graph.subgraphs[entry.subgraph]).fixed
    floats = (key for key in entry.activations() if job.graph.tensor(key).dtype == FLOAT32)
    keys = [key for key in floats if key[1] not in fixed]
    if quantized is None:
        dtype, target = DTYPES[str(job.activations)], TARGETS[job.target]
        ranges = read_ranges(job.graph, job.ranges)
        return {k: TensorGrid.of_range(*ranges[k][:2], dtype, target) for k in keys if k in ranges}
    topology, found = Topology(quantized.subgraphs[entry.subgraph]), {}
    for number, index in keys:
        if index in topology.makers or index in topology.ends[0]:
            forms = ((number, form) for form in (index, *topology.conversions(index)))
            if grid := next(filter(None, (tensor_grid(quantized, form) for form in forms)), None):
                found[number, index] = grid
    return found


def repeats(graph: Graph, grids: Mapping[Key, TensorGrid]) -> dict[Key, Key]:
    """The tensors whose trial would repeat an earlier one, as they only hold its values."""
    found: dict[Key, Key] = {}
    for (number, index), grid in grids.items():
        subgraph = graph.subgraphs[number]
        if index not in subgraph.producers:
            continue
        op = subgraph.operators[subgraph.producers[index]]
        rule, source = rule_of(op), (number, op.input(0))
        is_copy = rule.copies and not rule.merges and len(op.outputs) == 1
        is_same = is_copy and fused_activation(op) == "NONE" and grids.get(source) == grid
        if is_same and len(subgraph.uses[source[1]]) == 1 and source[1] not in subgraph.outputs:
            found[number, index] = found.get(source, source)
    return found

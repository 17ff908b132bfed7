"""Where each operator of a model runs on a target, going by the target's description."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Literal, NamedTuple

from tensorlab._core.graph import Graph, Operator
from tensorlab._formats.constants import fault_of, quantization_of
from tensorlab._ops.operators import rule_of
from tensorlab._ops.weights import StoredWeight
from tensorlab._passes.mending import is_mended_on_saving
from tensorlab._targets import LITERT, TARGETS, Call, Target, Verdict
from tensorlab._targets.encodings import SINGLE_WEIGHT_LAYERS
from tensorlab._targets.limits import AVOIDED


class Placement(NamedTuple):
    runs_on: Literal["npu", "cpu", "none"]
    reason: str = ""
    """Why it does not run, is wrong, or is not on the NPU that the target has."""
    fix: str = ""
    is_wrong: bool = False
    """Whether it runs, and gives wrong values without an error."""

    @property
    def fails(self) -> bool:
        return self.is_wrong or self.runs_on == "none"


def placements(graph: Graph, target: Target) -> list[list[Placement]]:
    """For each operator of each subgraph."""
    return [
        [_placed(_verdict(graph, number, op, target), target) for op in subgraph.operators]
        for number, subgraph in enumerate(graph.subgraphs)
    ]


def placed_operators(graph: Graph, target: Target) -> Iterator[tuple[int, int, Placement]]:
    """The same, each after the number of its subgraph and its position there."""
    for number, places in enumerate(placements(graph, target)):
        yield from ((number, at, place) for at, place in enumerate(places))


def kernels_for(graph: Graph) -> str | None:
    """The `kernels` that come closest to a model's target here. None is for the default ones."""
    target = TARGETS[graph.target]
    if target.micro and target.npu is None and find_spec("tflite_micro"):
        return target.kernels
    if target.kernels is None or any(p.fails for *_, p in placed_operators(graph, LITERT)):
        return None
    return "reference"


def kernel_verdict(graph: Graph, number: int, op: Operator, target: Target) -> Verdict:
    """For the operator's types, shapes and options, as it will be once the model is saved."""
    subgraph = graph.subgraphs[number]
    if target.npu and target.npu.absorbs(subgraph, op):
        return Verdict("npu")
    edges = subgraph.inputs + subgraph.outputs if target.npu and number == 0 else ()
    verdict = target.judge(Call(op, subgraph.tensors, edges=edges))
    if verdict.outcome == "refused" and not target.is_device and is_mended_on_saving(graph, op):
        return Verdict("cpu")
    return verdict


def misread_weights(
    graph: Graph, number: int, op: Operator, target: Target
) -> Iterator[StoredWeight]:
    """The operator's constants that are stored in a way for which there is no right kernel."""
    subgraph, rule = graph.subgraphs[number], rule_of(op)
    if op.type not in SINGLE_WEIGHT_LAYERS and not (op.type == "DEQUANTIZE" and target.is_device):
        return
    activations = Call(op, subgraph.tensors).type(rule.affine[0] if rule.affine else -1)
    if activations != "float32" and not (rule.affine and "int" in activations):
        return
    for position, index in enumerate(op.inputs):
        is_weight = rule.operand(position).role == "weight" or op.type == "DEQUANTIZE"
        if not (is_weight and subgraph.has(index)):
            continue
        tensor, key = subgraph.tensors[index], (number, index)
        is_coded = tensor.is_constant or (rule.affine and tensor.quant)
        if is_coded and tensor.dtype.name != "float32":
            q = None if fault_of(graph, key) else quantization_of(graph, key)
            weight = StoredWeight(subgraph, op, position, tensor.dtype, tensor.shape, q)
            if not target.reads(weight, activations):
                yield weight


def _verdict(graph: Graph, number: int, op: Operator, target: Target) -> Verdict:
    verdict = kernel_verdict(graph, number, op, target)
    if verdict.outcome != "cpu" or target.severities.get("weight-encoding", "error") is None:
        return verdict
    for weight in misread_weights(graph, number, op, target):
        if weight.quantization or weight.dtype.kind != "int":
            reason = f"there is no correct kernel for it with {weight.encoding} weights"
            return Verdict("refused", reason, AVOIDED)
    call = Call(op, graph.subgraphs[number].tensors)
    if target.lacks_rescaling(call):
        return Verdict("wrong", "the kernel does not rescale", AVOIDED)
    return verdict


def _placed(verdict: Verdict, target: Target) -> Placement:
    outcome, reason, fix = verdict.outcome, verdict.reason, verdict.fix.format(target=target.name)
    if outcome == "refused":
        return Placement("none", reason, fix)
    return Placement("npu" if outcome == "npu" else "cpu", reason, fix, outcome == "wrong")

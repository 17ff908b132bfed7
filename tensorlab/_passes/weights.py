"""Quantizing the weights of a whole model, whose activations stay float."""

from collections.abc import Hashable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from tensorlab._compute.garbage import collector_paused
from tensorlab._compute.progress import track
from tensorlab._compute.threads import stream_sized
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import FLOAT32, TargetName
from tensorlab._core.errors import warn
from tensorlab._core.graph import Change, Graph, Key, Tensor
from tensorlab._core.quantization import Quantization
from tensorlab._core.schemes import Scheme, family_of, stored_type
from tensorlab._formats.constants import load
from tensorlab._formats.scales import block_tables
from tensorlab._formats.workers import run_shared
from tensorlab._numerics.codecs import codec_for
from tensorlab._numerics.fitting import Fit, fit
from tensorlab._numerics.gptq import uncompensated
from tensorlab._numerics.recoding import recode
from tensorlab._numerics.tensor import encoded, groups_for, loss_of
from tensorlab._ops.weights import StoredWeight
from tensorlab._passes.constants import Constant
from tensorlab._passes.wiring import WeightWiring
from tensorlab._targets import TARGETS
from tensorlab._targets.encodings import dequantizes


class SettledWeight(NamedTuple):
    """The scheme that a weight gets, and the reason if another was asked for."""

    scheme: Scheme
    reason: str = ""
    data: TensorData | None = None
    """Its codes, if an earlier stage such as GPTQ has made them."""

    @property
    def change(self) -> tuple[str, str]:
        """The action and the reason for `changes`."""
        if self.reason:
            return "fell back", f"{self.scheme}, as {self.reason}"
        return "dequantized" if str(self.scheme) == "float32" else "quantized", str(self.scheme)


class _FitTask(NamedTuple):
    key: Key
    scheme: Scheme
    axis: int | None


def quantizable(graph: Graph) -> list[Key]:
    """The weights that a scheme for the whole model applies to."""
    consts = (Constant(graph, key) for key, t in graph.constants() if len(t.shape) > 1)
    return [const.key for const in consts if not const.reluctance() and not const.obstacle()]


@collector_paused()
def layer_outputs(graph: Graph) -> dict[Key, list[Key]]:
    """For each of those weights, the outputs of the layers that use it."""
    consts = (Constant(graph, key) for key in quantizable(graph))
    return {
        const.key: const.outputs + [(n, index) for n, op, _ in const.passed for index in op.outputs]
        for const in consts
    }


def runnable_scheme(graph: Graph, key: Key, scheme: Scheme) -> tuple[Scheme | None, str]:
    """What `quantize_weights` would make of a request, and why if it is something else."""
    return _runnable(Constant(graph, key), scheme)


def _runnable(const: Constant, scheme: Scheme) -> tuple[Scheme | None, str]:
    return (None, obstacle) if (obstacle := const.obstacle()) else const.runnable(scheme)


@collector_paused()
def quantize_weights(
    graph: Graph,
    schemes: Mapping[Key, Scheme | None],
    *,
    target: TargetName,
    dynamic: bool = False,
    settled: Mapping[Key, SettledWeight] = MappingProxyType({}),
    trained: Mapping[Key, Quantization] = MappingProxyType({}),
    executor: Executor | None = None,
) -> tuple[Graph, list[Change]]:
    """The model with these schemes, and a report. `settled` beats `schemes`.

    `trained` has the grids on which some weights lie already.
    """
    report: dict[Key, tuple[str, str]] = {}
    jobs: list[_FitTask] = []
    ready: dict[Key, TensorData] = {}
    for key, asked in schemes.items():
        if asked is None:
            report[key] = "kept", "no scheme was chosen for it"
            continue
        const = Constant(graph, key)
        scheme, reason, data = settled.get(key) or (*_runnable(const, asked), None)
        if scheme is None or stored_type(scheme) == graph.tensor(key).dtype == FLOAT32:
            report[key] = "kept", reason or "it is float32 already"
            continue
        if not data and (other := _stand_in(const, scheme, target, dynamic)):
            scheme, reason = other, f"{TARGETS[target].title} cannot decode {scheme}"
        report[key] = SettledWeight(scheme, reason).change
        if data := data or _recoded(const, trained.get(key), scheme, target):
            ready[key] = data
        else:
            jobs.append(_FitTask(key, uncompensated(scheme), const.channel_axis))
    results = _quantize_all(graph, jobs, target, executor, report) | ready
    result = _install(graph, results, target, dynamic, report)
    return result, list(_changes(graph, report))


def _recoded(
    const: Constant, old: Quantization | None, scheme: Scheme, target: TargetName
) -> TensorData | None:
    """On the old grid, if the scheme has plain integers and no method for a new one."""
    if not old or family_of(scheme) != "integer" or scheme.block_size or scheme.method != "minmax":
        return None
    found = recode(load(const.graph, const.key), old, scheme, const.channel_axis, target)
    return found and found[0]


def _stand_in(const: Constant, scheme: Scheme, name: TargetName, dynamic: bool) -> Scheme | None:
    """A scheme with the same steps in another type, if the target can decode only that."""
    target, encoding = TARGETS[name], f"{scheme.dtype}/{scheme.granularity}"
    if scheme.dtype not in target.stand_ins or dequantizes(name, encoding):
        return None
    subgraph, tensor = const.graph.subgraphs[const.key[0]], const.tensor
    weights = (
        StoredWeight(subgraph, subgraph.operators[at], position, tensor.dtype, tensor.shape, None)
        for at, position in const.unpacking.uses
    )
    is_read = dynamic and all(
        encoding in target.support(each.op).hybrid and not target.support(each.op).trap(each)
        for each in weights
    )
    return None if is_read else replace(scheme, dtype=target.stand_ins[scheme.dtype])


def _quantize_all(
    graph: Graph,
    jobs: list[_FitTask],
    target: TargetName,
    executor: Executor | None,
    report: dict[Key, tuple[str, str]],
) -> dict[Key, TensorData]:
    """Tensors that share a buffer and a scheme get the very same result."""
    alike: dict[Hashable, list[_FitTask]] = {}
    for job in jobs:
        tensor = graph.tensor(job.key)
        q = None if tensor.dtype.kind == "float" else load(graph, job.key).quantization
        alike.setdefault((tensor.data, tensor.dtype, tensor.shape, q, *job[1:]), []).append(job)
    leaders = [group[0] for group in alike.values()]
    results: dict[Key, TensorData] = {}
    spoiled = []
    for group, found in zip(alike.values(), _fits(graph, leaders, target, executor), strict=True):
        keys = [job.key for job in group]
        source = load(graph, keys[0])
        if found is None:
            results |= dict.fromkeys(keys, source.dequantized(np.float32))
        elif loss := _harm(found):
            report |= dict.fromkeys(keys, ("kept", loss))
            spoiled.append(f"{source.name!r}, as {loss}")
        else:
            results |= dict.fromkeys(keys, encoded(source, found))
    if spoiled:
        others = f"; likewise {len(spoiled) - 1} more, listed in changes" if spoiled[1:] else ""
        warn(f"{graph.name}: did not quantize {spoiled[0]}{others}")
    return results


def _harm(found: Fit) -> str | None:
    """A saturated mask or a NaN turned to zero would change what the model computes."""
    if found.tables and any(found.outliers):
        return f"it holds {found.outliers}"
    return loss_of(found)


def _fits(
    graph: Graph, jobs: list[_FitTask], target: TargetName, executor: Executor | None
) -> list[Fit | None]:
    if executor is not None:
        return list(run_shared(partial(_fit, target), [graph], jobs, "Quantizing", executor))
    fits = stream_sized(partial(_fit, target, graph), jobs, lambda j: graph.tensor(j.key).count)
    return list(track(fits, "Quantizing", len(jobs)))


def _fit(target: TargetName, graph: Graph, job: _FitTask) -> Fit | None:
    if stored_type(job.scheme) == FLOAT32:
        return None
    data = load(graph, job.key)
    return fit(data, codec_for(job.scheme, target), groups_for(data, job.scheme, job.axis))


def _install(
    graph: Graph,
    results: Mapping[Key, TensorData],
    target: TargetName,
    dynamic: bool,
    report: dict[Key, tuple[str, str]],
) -> Graph:
    if not results:
        return graph
    wiring = WeightWiring(replace(graph, quantized_for=target), target)
    first_with: dict[TensorData, Key] = {}
    for key, data in sorted(results.items()):
        routes = wiring.put(key, data, dynamic=dynamic)
        clauses = [report[key][1], *wiring.describe(data, routes, dynamic)]
        if _is_scaled(old := graph.tensor(key)):
            clauses.append(f"made from its {old.dtype} codes")
        if (twin := first_with.setdefault(data, key)) != key:
            wiring.share(key, twin)
            clauses.append(f"shares its buffer with {graph.tensor(twin).name!r}")
        report[key] = report[key][0], "; ".join(clauses)
    graph = wiring.finish_for_kernels()
    report |= {(row.subgraph, row.id): (row.action, row.reason) for row in wiring.changes}
    return graph


def _is_scaled(tensor: Tensor) -> bool:
    quant, kind = tensor.quant, tensor.dtype.kind
    has_scales = quant is not None and (quant.scale is not None or quant.details is not None)
    return kind == "ggml" or (has_scales and kind != "float")


def _changes(graph: Graph, report: Mapping[Key, tuple[str, str]]) -> Iterator[Change]:
    """A row for every constant that holds real values: shapes and axes are left out."""
    tables = {(n, i) for (n, _), t in graph.tensors() if t.quant for i in block_tables(t)}
    for key, tensor in graph.constants():
        if key in report:
            yield Change(*key, tensor.name, *report[key])
        elif (tensor.dtype.kind == "float" or _is_scaled(tensor)) and key not in tables:
            const = Constant(graph, key)
            reason = const.obstacle() or const.reluctance() or "no scheme was chosen for it"
            yield Change(*key, tensor.name, "kept", reason)

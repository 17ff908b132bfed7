"""How well some models do on the user's data, measured against the first of them."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from tensorlab._analysis.evaluate.labels import Labels, check_range, has_background, read_labels
from tensorlab._analysis.evaluate.predictions import ClassOutput, class_output
from tensorlab._analysis.evaluate.runner import (
    Contender,
    Evaluation,
    EvaluationRunner,
    SampleMetric,
    SampleScores,
)
from tensorlab._analysis.evaluate.table import FIGURES, EvaluationTables
from tensorlab._analysis.judged import judged_outputs
from tensorlab._analysis.rankings import ranked_tensors
from tensorlab._analysis.sensitivity.metrics import metric_for, users_value
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import (
    ArgumentError,
    FormatError,
    UnsupportedError,
    check_choice,
    collecting_warnings,
    warn,
)
from tensorlab._core.graph import Graph, Key
from tensorlab._formats.flatbuffer.writer import saved_size
from tensorlab._formats.tflite_metadata import class_names
from tensorlab._ops.entry import Entry, entry_of
from tensorlab._passes.saving import fit_for
from tensorlab._runtime.frames import Sample, input_ends, like, output_ends, state_positions
from tensorlab._runtime.images import Images, with_labels
from tensorlab._runtime.inputs import Inputs
from tensorlab._runtime.loop import reduce_samples
from tensorlab._runtime.samples import sample_count, samples, with_photos
from tensorlab._runtime.session import check_kernels

_TAKEN_COLUMNS = (*FIGURES, "model", "sample", "label", "prediction", "flipped")


def evaluate(
    models: Mapping[str, Graph], data: object, *, by: str | None = None, **options: Any
) -> pd.DataFrame:
    by = check_choice("by", "model" if by is None else by, ("model", "output", "sample"))
    return evaluated(models, data, **options)(by)


def evaluated(
    models: Mapping[str, Graph],
    data: object,
    *,
    labels: object = None,
    metric: object = None,
    output: object = None,
    signature: str | None = None,
    kernels: str | None = None,
    executor: Executor | None = None,
) -> Callable[[str], pd.DataFrame]:
    """Run the models once. The result gives the table for any `by`."""
    check_kernels(kernels)
    graphs = list(models.values())
    signatures = [signature if g.signatures or g is graphs[0] else None for g in graphs]
    entries = list(map(entry_of, graphs, signatures))
    lead, data = entries[0], _labelled(data, labels)
    total = sample_count(data)
    stream, feeds = _shared_samples(entries, signatures, data)
    first = next(stream)
    outputs = _chosen_outputs(lead, output, first)
    ranked = {k: r for k, r in ranked_tensors(lead.graph, lead.subgraph).items() if k in outputs}
    has_labels = (
        data.labels is not None
        if isinstance(data, Images)
        else labels is not None and labels is not False
    )
    classes, names = class_output(lead.graph, outputs, ranked, has_labels), _class_names(graphs)
    known = read_labels(labels, data, names, classes.classes if classes else None)
    if known and labels is None and (misfit := _misfit(lead.graph, known, classes, metric)):
        warn(f"there is no accuracy, since the photos' labels do not suit the model: {misfit}")
        known, classes = None, class_output(lead.graph, outputs, ranked, has_labels=False)
    known = _checked(known, classes, metric)
    metric_name, of_sample = _sample_metric(lead.graph, outputs, metric, known is not None)
    contenders = [
        Contender(signature, fed, _twin_outputs(lead, entry, outputs))
        for signature, fed, entry in zip(signatures, feeds, entries, strict=True)
    ]
    judged = judged_outputs(lead.graph, outputs)
    job = Evaluation(contenders, judged, ranked, classes, of_sample, known is not None, kernels)
    measured = SampleScores()
    stream = chain([first], stream)
    stream = _with_labels(stream, known.values, total) if known else stream
    runner = partial(EvaluationRunner, job)
    reduce_samples(runner, graphs, stream, measured, "Evaluating", total, executor, in_batches=True)

    notes = [each.note for each in ranked.values()]
    shift = 0
    if known and classes:
        hits = np.sum([measured.column(0, name) for name in ("hits", "shifted_hits", "trials")], 1)
        shift = int(has_background(known, names, classes.classes, hits))
        guesses = [
            known.note,
            "the model's class 0 is a background that the labels leave out" * shift,
        ]
        notes += filter(None, guesses)
        if any(guesses) and not known.are_the_models:
            warn("; ".join(filter(None, guesses)))
    tables = EvaluationTables(list(models), measured, known, shift, metric_name)

    def table(by: str) -> pd.DataFrame:
        if by == "sample":
            spoken = known.names if known and known.names else names and names[shift:]
            frame = tables.by_sample(data.names if isinstance(data, Images) else None, spoken)
        elif by == "output":
            frame = tables.by_output([lead.graph.tensor(key).name for key in judged])
        else:
            frame = tables.by_model([_file_size(graph) for graph in graphs])
            frame.loc[0, "note"] = "; ".join(
                filter(None, [*dict.fromkeys(notes), frame["note"][0]])
            )
        frame.attrs |= {"samples": len(measured.streams), "notes": list(dict.fromkeys(notes))}
        return frame

    return table


def _labelled(data: object, labels: object) -> object:
    if isinstance(data, Images) and labels is not None:
        return with_labels(data, labels)
    return with_photos(data, labels)


def _shared_samples(
    entries: Sequence[Entry], signatures: Sequence[str | None], data: object
) -> tuple[Iterator[Sample], list[list[int]]]:
    """Samples for all the models, and the positions in them of each one's inputs.

    Photos are prepared again for a model that takes them in another size, layout or type.
    """
    lead, feeds, sharing, extra = entries[0], [], [], []
    for entry, signature in zip(entries, signatures, strict=True):
        if isinstance(data, Images) and _form(entry) != _form(lead):
            extra.append(samples(entry.graph, data, signature, [lead.graph]))
            feeds.append([len(extra)])
            continue
        fed = [end.among(input_ends(lead)) for end in input_ends(entry)]
        if None in fed or len(set(fed)) < len(fed):
            raise ArgumentError(
                f"the inputs of {entry.graph.name} are not those of {lead.graph.name}, so the "
                "two cannot run on the same data"
            )
        sharing.append(entry.graph)
        feeds.append([at for at in fed if at is not None])
    stream = samples(lead.graph, data, signatures[0], sharing[1:])
    return (like(own, chain(own, *more)) for own, *more in zip(stream, *extra, strict=True)), feeds


def _form(entry: Entry) -> list[object]:
    return [(input.tensor.shape, input.takes_reals) for input in Inputs(entry).each]


def _chosen_outputs(lead: Entry, asked: object, sample: Sample) -> list[Key]:
    """By default all but a stream's state, unless the model gives nothing else."""
    if asked is None:
        state = [lead.outputs[given] for _, given in state_positions(lead, sample)]
        return list(dict.fromkeys([key for key in lead.outputs if key not in state] or state))
    keys = [lead.resolve(key) for key in (asked if isinstance(asked, list) else [asked])]
    if not keys or not set(keys) <= set(lead.outputs):
        names = ", ".join(repr(end.names[0]) for end in output_ends(lead))
        raise ArgumentError(f"output={asked!r} is none of those of {lead.graph.name}: {names}")
    return keys


def _twin_outputs(lead: Entry, entry: Entry, outputs: Sequence[Key]) -> dict[Key, Key]:
    twins = {}
    for key in outputs:
        position = output_ends(lead)[lead.outputs.index(key)].among(output_ends(entry))
        wanted = lead.graph.tensor(key)
        if position is None:
            raise ArgumentError(f"{entry.graph.name} lacks the output {wanted.name!r}")
        twins[key] = entry.outputs[position]
        got = entry.graph.tensor(twins[key])
        is_dynamic = any(
            -1 in (each.shape_signature or ()) or not each.shape for each in (wanted, got)
        )
        if got.count != wanted.count and not is_dynamic:
            raise ArgumentError(
                f"the output {got.name!r} of {entry.graph.name} has the shape {got.shape}, and "
                f"that of {lead.graph.name} {wanted.shape}: evaluate the two separately"
            )
    return twins


def _class_names(graphs: Sequence[Graph]) -> list[str] | None:
    try:
        return next(filter(None, map(class_names, graphs)), None)
    except FormatError as error:
        warn(f"{error}, so the classes have no names")
        return None


def _misfit(graph: Graph, labels: Labels, output: ClassOutput | None, metric: object) -> str | None:
    """Photos that bring labels may yet be used on a model for another task."""
    if _takes_label(metric):
        return None
    if output is None:
        return "no output holds classes or their scores"
    tensor = graph.tensor(output.key)
    if output.rank_axis is None and tensor.count > (
        1 if output.axis is None else output.classes or 1
    ):
        return f"{tensor.name!r} makes many predictions for one photo"
    if output.classes and labels.values.max() >= output.classes:
        return f"they go up to {labels.values.max()}, and it has {output.classes} classes"
    return None


def _checked(labels: Labels | None, output: ClassOutput | None, metric: object) -> Labels | None:
    """Labels that are no classes stay floats, and are only for a metric of the user's."""
    if labels is None:
        return None
    if _takes_label(metric) and labels.values.dtype.kind == "f":
        return labels
    with np.errstate(invalid="ignore"):
        whole = labels.values.astype(np.int64)
    if (odd := whole != labels.values).any():
        raise ArgumentError(
            f"sample {np.argwhere(odd)[0][0]} has the label {labels.values[odd][0]}, which is no "
            "class. For other targets, pass a metric that takes (reference, output, label)"
        )
    if output is None and not _takes_label(metric):
        raise ArgumentError("no output holds classes or their scores: pass labels=False")
    if output and output.classes:
        check_range(labels._replace(values=whole), output.classes)
    return labels._replace(values=whole)


def _with_labels(stream: Iterator[Sample], labels: Array, total: int | None) -> Iterator[Sample]:
    count = 0
    if total in (None, len(labels)):
        for count, sample in enumerate(stream, 1):
            if count <= len(labels):
                yield like(sample, [*sample, np.asarray(labels[count - 1])])
    if count != len(labels):
        raise ArgumentError(f"the data has {total or count} samples, but {len(labels)} labels")


def _takes_label(metric: object) -> bool:
    with suppress(TypeError, ValueError):
        if callable(metric):
            parameters = inspect.signature(metric).parameters.values()
            needed = [
                p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD
            ]
            return len(needed) == 3
    return False


def _sample_metric(
    graph: Graph, outputs: list[Key], metric: Any, has_labels: bool
) -> tuple[str | None, SampleMetric | None]:
    if metric is None or (checked := metric_for(graph, outputs, metric)).of_sample is None:
        return None, None
    name = "metric" if checked.name in _TAKEN_COLUMNS else checked.name
    if not _takes_label(metric):
        return name, partial(_without_label, checked.of_sample)
    if not has_labels:
        raise ArgumentError(
            f"the metric {name!r} takes a label as its third argument: pass labels="
        )
    return name, partial(_with_label, metric)


def _without_label(
    of_sample: Callable[..., float],
    wanted: Sequence[TensorData],
    got: Sequence[TensorData],
    _: object,
) -> float:
    return of_sample(wanted, got)


def _with_label(
    metric: Callable[..., Any], wanted: Sequence[TensorData], got: Sequence[TensorData], label: Any
) -> float:
    return users_value("metric", lambda *outputs: metric(*outputs, label[()]), wanted, got)


def _file_size(graph: Graph) -> int | None:
    """None for a model that no file can hold."""
    if graph.source:
        return graph.source.nbytes
    with suppress(UnsupportedError), collecting_warnings():  # saving will give them
        return saved_size(fit_for(graph, graph.format))
    return None

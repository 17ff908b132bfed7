"""One row per parser: its seeds, how to parse an input, and what to do with the result."""

import io
import re
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

import tensorlab as tl
from fuzz import seeds
from tensorlab._analysis.calibration.ranges import read_ranges
from tensorlab._core.graph import Metadata
from tensorlab._core.storage import MemoryBlob
from tensorlab._formats import vectors
from tensorlab._formats.datasets import read_samples
from tensorlab._formats.dumps.read.reader import read_many
from tensorlab._formats.files import read_text
from tensorlab._formats.labels import read_photo_labels, read_sample_labels
from tensorlab._formats.tables import read_table
from tensorlab._formats.vectors import hex_files
from tensorlab._optimize.plan.effects import rows_of
from tensorlab._render.report import write_report

MAX_COUNT = 1 << 20
"""Recipes and sparse tensors may rightly describe more values than there is time to compute."""


class Target(NamedTuple):
    seeds: Callable
    parse: Callable
    uses: list[Callable]


def as_file(data, name="input"):
    Path(name).write_bytes(data)
    return Path(name)


def constants(model):
    for key in model:
        with suppress(tl.TensorlabError):
            yield model[key]


def if_small(use):
    return lambda m: all(w.size <= MAX_COUNT for w in constants(m)) and use(m)


def read_values(model):
    for array in constants(model):
        with suppress(tl.TensorlabError):
            array.tl.real().load()


def describe_tensors(model):
    for number, subgraph in enumerate(model.subgraphs):
        for index in range(subgraph.tensor_count):
            with suppress(tl.TensorlabError):
                repr(model.info((number, index)))


def saves_what_opens(model, path):
    model.save(path)
    try:
        tl.open(path)
    except tl.TensorlabError as error:
        raise AssertionError("a file of ours does not open") from error


def write_dump(data):
    """The files of an input, in a folder and in a zip."""
    (folder := Path("dump")).mkdir()
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        for part in data.split(seeds.NEXT_FILE)[1:]:
            name, _, content = part.partition(b"\n")
            if re.fullmatch(rb"[\w#-][\w#.-]{0,99}", name):
                (folder / name.decode()).write_bytes(content)
                archive.writestr(name.decode(), content)
    return folder, zipped.getvalue()


def read_dumped(source):
    array = tl.read_dump(source)
    repr(array)
    if array.size <= MAX_COUNT:
        array.tl.real().load()
        array.tl.dump(io.BytesIO(), format="npz")


def read_all_dumped(source):
    for _, data in read_many(source):
        if data.count <= MAX_COUNT:
            data.stored()


def prints_as_it_parses(scheme):
    assert tl.Scheme(str(scheme)) == scheme, repr(scheme)


def saves_as_it_reads(plan):
    plan.save("again.json")
    assert tl.read_plan("again.json").table.equals(plan.table)


def with_metadata(data):
    described, _, archive = data.partition(seeds.NEXT_FILE)
    entries = (Metadata("TFLITE_METADATA", MemoryBlob(described)),)
    tl.Model(replace(seeds.layers()._graph, metadata=entries)).save("described.tflite")
    return tl.open(Path("described.tflite").read_bytes() + archive)


def as_table(data):
    Path("input.csv").write_bytes(data)
    return "input.csv"


def read_as_sensitivity(path):
    job = SimpleNamespace(graph=seeds.layers()._graph, metric=SimpleNamespace(name="sqnr"))
    return rows_of(job, read_table(path))


TARGETS = {
    "metadata": Target(
        seeds.packed_models,
        with_metadata,
        [lambda m: (repr(m), m._repr_html_()), lambda m: m.files, lambda m: m.labels],
    ),
    "tables": Target(
        seeds.tables,
        as_table,
        [
            lambda path: read_ranges(seeds.layers()._graph, read_table(path)),
            lambda path: read_photo_labels(path, ["a.png", "b.png"]),
            read_sample_labels,
            read_as_sensitivity,
        ],
    ),
    "schemes": Target(
        seeds.schemes,
        lambda data: tl.Scheme(data.decode(errors="surrogateescape")),
        [
            prints_as_it_parses,
            lambda s: seeds.layers()["fc/weight"].tl.quantize(s).tl.real().values,
        ],
    ),
    "models": Target(
        seeds.models,
        tl.open,
        [
            lambda m: (m.tensors, m.operators, m.metadata, m.signatures, m.operator_codes),
            lambda m: (repr(m), m._repr_html_()),
            describe_tensors,
            if_small(lambda m: (read_values(m), m.stats(by="channel"))),
            if_small(lambda m: m.lint()),
            lambda m: saves_what_opens(m, "saved.circle"),
            lambda m: saves_what_opens(m, "saved.tflite"),
            lambda m: saves_what_opens(m.extract(m.inputs, m.outputs), f"part.{m.format}"),
        ],
    ),
    "edits": Target(
        seeds.models,
        tl.open,
        [
            if_small(lambda m: saves_what_opens(m.quantize("int8"), "saved.circle")),
            if_small(lambda m: m.quantize("int4/block32", target="litert").save("saved.tflite")),
            if_small(lambda m: m.quantize("float32").stats()),
            if_small(lambda m: m.refill().save(f"saved.{m.format}")),
            if_small(lambda m: m.to_recipe()),
            if_small(lambda m: m.dump(io.BytesIO(), format="ieb")),
            if_small(lambda m: tl.compare(m, seeds.layers())),
            if_small(lambda m: write_report(m._graph, "report.html")),
            lambda m: m.with_batch(2),
            lambda m: m.with_shapes(),
            lambda m: m.cost(target="ethos-u"),
        ],
    ),
    "c_arrays": Target(
        seeds.c_arrays,
        lambda data: tl.open(as_file(data, "input.cc")),
        [repr, lambda m: saves_what_opens(m, "saved.cc")],
    ),
    "dumps": Target(
        seeds.dumps,
        write_dump,
        [
            lambda dump: read_dumped(min(dump[0].iterdir(), default=b"")),
            lambda dump: read_dumped(dump[1]),
            lambda dump: read_all_dumped(dump[0]),
        ],
    ),
    "vectors": Target(
        seeds.vectors,
        lambda data: vectors.read_activations(write_dump(data)[0]),
        [],
    ),
    "hex": Target(
        seeds.hex_files,
        lambda data: read_text(as_file(data)),
        [
            partial(hex_files.read, name="input", count=count, dtype=np.dtype(dtype))
            for count, dtype in ((8, "int8"), (4, "int16"), (2, "float32"), (1, "int64"))
        ],
    ),
    "samples": Target(
        seeds.samples,
        lambda data: list(islice(read_samples(as_file(data), [["image"]]), 100)),
        [],
    ),
    "recipes": Target(
        seeds.recipes,
        lambda data: tl.from_recipe(as_file(data)),
        [
            lambda m: (m.tensors, m.operators),
            if_small(read_values),
            if_small(lambda m: saves_what_opens(m, f"saved.{m.format}")),
            if_small(lambda m: m.to_recipe()),
        ],
    ),
    "plans": Target(
        seeds.plans,
        lambda data: tl.read_plan(as_file(data)),
        [
            lambda plan: (repr(plan), plan._repr_html_(), plan.frontier),
            saves_as_it_reads,
            lambda plan: seeds.layers().quantize(plan),
        ],
    ),
}

"""TFLite's metadata, written with the flatbuffers library from the slots of its schema."""

import io
import zipfile
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import flatbuffers
import numpy as np

import tensorlab as tl
from tensorlab._core.graph import Metadata
from tensorlab._core.storage import MemoryBlob


def metadata(name="Classifier", mean=(127.5,), std=(127.5,), label_file="names.txt"):
    b = flatbuffers.Builder()

    def table(offsets, kinds=()):
        b.StartObject(8)
        for slot, offset in offsets.items():
            b.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for slot, kind in dict(kinds).items():
            b.PrependInt8Slot(slot, kind, 0)
        return b.EndObject()

    def only(item):
        b.StartVector(4, 1, 4)
        b.PrependUOffsetTRelative(item)
        return b.EndVector()

    numbers = table({at: b.CreateNumpyVector(np.float32(v)) for at, v in enumerate((mean, std))})
    image = table({4: only(table({1: numbers}, {0: 1}))})
    scores = table({6: only(table({0: b.CreateString(label_file)}, {2: 2}))})
    subgraph = table({2: only(image), 3: only(scores)})
    b.Finish(table({0: b.CreateString(name), 3: only(subgraph)}), b"M001")
    return bytes(b.Output())


def packed(model, files, described=None, compression=zipfile.ZIP_STORED):
    """The bytes of a model with metadata and packed files."""
    entries = (Metadata("TFLITE_METADATA", MemoryBlob(described)),) if described else ()
    with TemporaryDirectory() as folder:
        tl.Model(replace(model._graph, metadata=entries)).save(path := Path(folder, "m.tflite"))
        content = io.BytesIO(path.read_bytes())
    with zipfile.ZipFile(content, "a", compression) as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, compression)
    return content.getvalue()

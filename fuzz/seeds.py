"""Small valid inputs for each parser, all generated here. They are written in a scratch folder."""

import io
import re
import struct
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

import tensorlab as tl
from tensorlab._core.schemes import KINDS
from tensorlab._formats.dumps.catalog import FORMATS
from tests.builders import Builder
from tests.metadata import metadata, packed
from tests.upstream import file_of, table

NEXT_FILE = b"\n--file "
"""A dump is fuzzed as its files end to end, since a zip's checksums would refuse every change."""

_SCHEMES = ["int8", "uint8/tensor", "int4/block32/mse", "int16/asym/percentile99.9", "float16"]
_SCHEMES += ["q4_0", "q4_1", "mxint8", "mxfp4", "float8/channel", "binary", "int2/tensor/sym"]

_RECIPES = [
    """
    operand { name: "s" type: STRING shape { dim: 2 } filler { tag: "explicit" arg: "a\\377" } }
    operand { name: "c" type: COMPLEX64 shape { dim: 1 } filler { tag: "constant" arg: "1" } }
    operand { name: "i" type: INT4 shape { dim: 3 } filler { tag: "gaussian" arg: "0" arg: "3" }
              quant { min: -1 max: 1 scale: 0.5 zero_point: 0 quantized_dimension: 0 } }
    operand { name: "v" type: BOOL shape { dim: 1 } shape_signature { dim: -1 } is_variable: true }
    ext_offset: true
    """,
    """
    operand { name: "m" shape { dim: [2, 2] } make_sparse: true
              filler { tag: "explicit" arg: "1" } }
    operand { name: "w" shape { dim: [4, 4] } filler { tag: "explicit" arg: ["1", "0x1p3"] }
      sparsity { traversal_order { dim: [0, 1, 2, 3] } block_map { dim: [0, 1] }
        dim_metadata { format: DENSE dense_size: 2 }
        dim_metadata { format: SPARSE_CSR array_segments { dim: [0, 2, 3] type: UINT8VEC }
                       array_indices { dim: [0, 1, 1] type: UINT16VEC } }
        dim_metadata { dense_size: 2 } dim_metadata { dense_size: 2 } } }
    operand { name: "d" shape { dim: [4, 4] } }
    operation { type: "Densify" input: "w" output: "d" } output: "d"
    """,
    """
    operand { name: "x" shape { dim: 2 } } operand { name: "y" shape { dim: 2 } }
    operand { name: "z" shape { dim: 2 } }
    operation { type: "While" input: "x" output: "y"
                while_options { cond_subgraph_index: 1 body_subgraph_index: 1 } }
    operation { type: "Custom" custom_code: "AddV2" input: "x" input: "y" output: "z" }
    input: "x" output: "z"
    graph { name: "body" operand { name: "a" shape { dim: 2 } } input: "a" output: "a" }
    signature_def { signature_key: "k" inputs { name: "i" tensor: "x" }
                    outputs { name: "o" tensor_index: 2 } }
    """,
]


@cache
def layers(format="tflite"):
    """A model so small that most of its bytes are structure."""
    b, window = Builder(), {"stride_w": 1, "stride_h": 1}
    x = b.input("image", (1, 4, 4, 1))
    operands = [x, b.weight("conv/weight", 2, 1, 1, 1), b.weight("conv/bias", 2)]
    x = b.op("CONV_2D", operands, "conv", (1, 4, 4, 2), **window)
    operands = [x, b.weight("depthwise/weight", 1, 1, 1, 2), b.weight("depthwise/bias", 2)]
    x = b.op("DEPTHWISE_CONV_2D", operands, "depthwise", (1, 4, 4, 2), depth_multiplier=1, **window)
    x = b.op("RESHAPE", [x, b.ints("flat/shape", [1, 32])], "flat", (1, 32))
    operands = [x, b.weight("fc/weight", 2, 32), b.weight("fc/bias", 2)]
    x = b.op("FULLY_CONNECTED", operands, "logits", (1, 2))
    return b.model(b.op("SOFTMAX", [x], "scores", (1, 2), beta=1.0), format=format)


def _images():
    return np.random.default_rng(0).normal(size=(4, 4, 4, 1)).astype(np.float32)


def _shapes():
    """The operators whose constants say how a shape changes."""
    b = Builder()
    x = b.input("x", (1, 2, 2, 2))
    x = b.op("PAD", [x, b.ints("pad", [[0, 0], [1, 1], [1, 1], [0, 0]])], "padded", (1, 4, 4, 2))
    window = {"stride_w": 2, "stride_h": 2, "filter_width": 2, "filter_height": 2}
    x = b.op("MAX_POOL_2D", [x], "pool", (1, 2, 2, 2), **window)
    x = b.op("TRANSPOSE", [x, b.ints("order", [0, 3, 1, 2])], "turned", (1, 2, 2, 2))
    x = b.op("CONCATENATION", [x, x], "joined", (1, 2, 2, 4), axis=3)
    x = b.op("MEAN", [x, b.ints("axes", [1])], "mean", (1, 2, 4))
    x = b.op("BATCH_MATMUL", [x, b.weight("matrix", 4, 2)], "product", (1, 2, 2))
    rows = b.op("GATHER", [b.weight("table", 3, 2), b.ints("ids", [0, 2])], "rows", (2, 2))
    return b.model(b.op("ADD", [x, rows], "sum", (1, 2, 2)))


def _models():
    yield from (layers("tflite"), layers("circle"), _shapes())
    yield from map(tl.from_recipe, _RECIPES)
    yield from (layers("circle").quantize(scheme) for scheme in _SCHEMES)
    yield layers().quantize("int4/block32")
    yield layers().quantize("int8", activations="dynamic")
    yield layers().quantize(activations="int8", data=_images())
    yield layers("circle").quantize(activations="uint8", data=_images())
    yield layers("circle").quantize(activations="int16", data=_images())


def models():
    for model in _models():
        with suppress(tl.UnsupportedError):  # no file holds some of the schemes
            model.save(path := Path(f"seed.{model.format}"))
            yield path.read_bytes()
    with zipfile.ZipFile("seed.tflite", "a") as archive:
        archive.writestr("labels.txt", "cat\ndog")
    yield Path("seed.tflite").read_bytes()
    named = [table("circle", "Metadata", name=f"ONE_{n}_table", buffer=1) for n in ("op", "source")]
    yield file_of(
        "circle", [{"name": "x"}], buffers=[struct.pack("<4I", 1, 0, 1, 7)], metadata=named
    )


def c_arrays():
    small = tl.from_recipe('operand { name: "x" shape { dim: 1 } } input: "x" output: "x"')
    for name in "seed.cc", "seed.tflite.h", "seed.circle":
        small.save(name)
    yield from (Path(name).read_bytes() for name in ("seed.cc", "seed.h", "seed.tflite.h"))
    content = Path("seed.circle").read_bytes()
    for word in "%#x", "%d", "(char)%#o /* a */":
        numbers = ", ".join(word.replace("%#o", "0%o") % byte for byte in content).encode()
        yield numbers
        yield b'std::array<uint8_t, 1> m = {{%s}}; char *s[] = {"}"}; int m_len = 1;' % numbers
    yield b'char m[] = "%s" "\\0\\n";' % b"".join(b"\\x%02x" % byte for byte in content)


def recipes():
    yield from (text.encode() for text in _RECIPES)
    for model in _models():
        for filler in None, "explicit":
            with suppress(tl.UnsupportedError):
                yield model.to_recipe(filler).encode()


def _joined(files):
    return b"".join(NEXT_FILE + name.encode() + b"\n" + content for name, content in files)


def _unzipped(blob):
    with zipfile.ZipFile(io.BytesIO(blob)) as archive:
        return [(name, archive.read(name)) for name in archive.namelist()]


def dumps():
    conv, fc = layers()["conv/weight"], layers()["fc/weight"]
    tensors = [conv, conv.tl.quantize("int8"), tl.from_recipe(_RECIPES[0])["s"]]
    tensors += [fc.tl.quantize(scheme) for scheme in ("int4/block32", "q4_1", "uint8/tensor")]
    cases = [(tensor, format, None) for tensor in tensors for format in FORMATS.values()]
    for number, (tensor, format, layout) in enumerate([*cases, (conv, FORMATS["bin"], "nChw8c")]):
        (folder := Path(str(number))).mkdir()
        with suppress(tl.TensorlabError):  # each format has its limits
            tensor.tl.dump(folder / f"w{format.suffix}", format=format.name, layout=layout)
            files = [(f.name, f.read_bytes()) for f in sorted(folder.rglob("*")) if f.is_file()]
            yield _joined(files)
            if format.name == "npz":
                yield _joined(_unzipped(files[0][1]))
    head = layers("circle").quantize(activations="uint8", data=_images()).extract("flat", "logits")
    for format in "ieb", "npy", "bin", "qparam":
        head.dump(zipped := io.BytesIO(), format=format)
        yield _joined(_unzipped(zipped.getvalue()))


@cache
def dense():
    return layers().quantize(activations="int8", data=_images()).extract("flat", "logits")


def vectors():
    """A folder's manifest, and the files that are read back."""
    codes = np.zeros(dense().inputs[0].shape, np.int8)
    for number, options in enumerate(({}, {"word_bits": 64, "layout": "CN"})):
        dense().dump_vectors(folder := Path(str(number)), codes, format="hex", **options)
        read = [f for f in sorted(folder.iterdir()) if re.search("put|manifest", f.name)]
        yield _joined((file.name, file.read_bytes()) for file in read)


def hex_files():
    yield b"// eight codes\n@0\n00 01 7f 80\nffffff80, 0x05 /* six */ 0_6\r\n@7 07\n"
    yield b"03020100\n07060504\n"
    yield b"0001020304050607\n"


def samples():
    for save in (np.save, np.savez):
        save(stream := io.BytesIO(), np.zeros((2, 3), np.float32))
        yield stream.getvalue()
    yield b'input\r\n"input"\n'


def schemes():
    return [text.encode() for text in (*KINDS, *_SCHEMES, "int4/channel/gptq", "float16/none")]


def packed_models():
    """Metadata and then a zip, as two files in one."""
    files = {"names.txt": b"cat\ndog\n", "more/labels.txt": b"a\r\nb"}
    for compression in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        content = packed(layers(), files, compression=compression)
        yield metadata(mean=(1, 2, 3)) + NEXT_FILE + content[content.index(b"PK\x03\x04") :]


def tables():
    yield b"subgraph,id,name,min,max,infinite,feeds\r\n0,0,image,-1.5,2e3,False,\r\n"
    yield b'Ranges\n\nName;Min;Max\n"image";-1,5;1.234,5\n'
    yield b"subgraph,id,name,scheme,nbytes,sqnr\n0,1,conv/weight,int8/channel,108,41.5\n"
    yield b"file,label\na.png,3\nb.png,4\n"


def plans():
    for options in {"min_sqnr": 30}, {"max_bytes": 9000, "metric": "kl", "activations": "dynamic"}:
        layers().plan(_images(), **options).save("plan.json")
        yield Path("plan.json").read_bytes()
    for scheme in _SCHEMES:
        yield f"""{{"format": "tensorlab-plan", "version": 1, "target": "one", "comment": "\\u00e9",
            "weights": [{{"name": "fc/weight", "scheme": "{scheme}"}},
                        {{"subgraph": 0, "id": 1, "scheme": null}}]}}""".encode()

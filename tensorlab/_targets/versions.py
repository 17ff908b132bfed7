"""Operator versions, by which a TFLite runtime refuses a file that it would misread.

The rules are those of LiteRT's `op_version.cc` and `runtime_version.cc`. Those stop at the first
feature that they find. Here the highest counts, as an old runtime must have all of them.
"""

from collections.abc import Callable
from dataclasses import replace

from tensorlab._core.graph import Graph, Metadata
from tensorlab._core.storage import MemoryBlob
from tensorlab._ops.operators import by_type, fused_activation
from tensorlab._targets.calls import OUTPUT, Call

MIN_RUNTIME = "min_runtime_version"
_MIN_RUNTIME_BYTES = 16

# The version that the type of the main operand needs. `float8` stands for both of its kinds.
_BY_TYPE = {
    "ABS": "int8:2 uint8:2 int16:3 int32:5",
    "ADD": "int8:2 int16:3 int64:4 float16:6",
    "ARG_MAX ARG_MIN": "int8:2 bool:3",
    """AVERAGE_POOL_2D BATCH_MATMUL GREATER_EQUAL LESS LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD
    REDUCE_MAX REDUCE_MIN RELU6 RSQRT TANH TOPK_V2""": "int8:2 int16:3",
    "BATCH_TO_SPACE_ND MAXIMUM MINIMUM SPACE_TO_BATCH_ND": "int8:2 int16:4",
    "BROADCAST_TO": "int8:3 int16:3 float8:4 float16:5",
    "CONCATENATION": "int8:2 int16:3 uint32:4 int4:5 float16:6 float8:7",
    "CONV_2D": "int8:3 int16:4",
    "COS SIN": "float16:2",
    """DEPTH_TO_SPACE L2_NORMALIZATION LESS_EQUAL LOG_SOFTMAX SPACE_TO_DEPTH SQUARED_DIFFERENCE
    """: "int8:2",
    "DEPTHWISE_CONV_2D": "int8:3 int16:5",
    "DEQUANTIZE": "int8:2 int16:3 float16:3 int4:6 int2:7 uint4:8 float8:9",
    "DYNAMIC_UPDATE_SLICE": "float16:3 int16:4 int4:5 bfloat16:6",
    "EQUAL": "int8:2 string:3 int16:5",
    "EXP FLOOR_MOD LOG REDUCE_PROD SQRT SUM": "int8:2 int16:2",
    "FILL": "bool:2 string:2 int8:3 int16:3 float16:4 float8:5",
    "FLOOR_DIV": "float32:2 int8:3 int16:3",
    "FULLY_CONNECTED": "int8:4 int16:7",
    "GATHER": "int8:2 bool:3 int16:4 int4:7 float8:8",
    "GATHER_ND": "string:2 int16:3 bool:5 float8:6",
    "GELU": "int8:2 uint8:2 int16:2 float16:3",
    "GREATER": "int8:2 float16:3",
    "LEAKY_RELU": "int16:2",
    "MUL": "int8:2 int16:4 int64:5 complex64:6 uint32:7 float16:8",
    "NOT_EQUAL": "int8:2 string:3 int16:4",
    "PACK": "int8:2 int16:3 uint32:4 float8:5",
    "PAD PADV2": "int8:2 int16:3 bool:5 float8:6",
    "RANGE": "int64:2",
    "RELU": "int8:2 uint8:2 int16:3",
    "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR": "int8:2 int16:4",
    "REVERSE_V2": "bool:2 int8:3 int16:3 float8:4",
    "SELECT": "int8:2 int16:2 uint32:4",
    "SELECT_V2": "uint32:2",
    "SIGN": "int32:2",
    "SLICE": "int8:2 string:3 int16:4 uint32:6 int4:7 float16:8",
    "SOFTMAX": "int8:2 int16:3 float16:4",
    "SPARSE_TO_DENSE": "int64:2 int8:3 uint8:3",
    "SPLIT": "int8:2 int32:3 int16:4 float8:5",
    "SPLIT_V": "int8:2 int16:2 float8:3",
    "SQUEEZE": "string:2",
    "STRIDED_SLICE": "int8:2 int16:2 bool:3 string:5 uint32:7",
    "SUB": "int8:2 int64:4 int16:5",
    "SVDF": "int8:3",
    "TILE": "string:2 int8:3 int16:3",
    "TRANSPOSE": "int8:2 bool:3 int16:5 int4:7 bfloat16:8 float16:9",
    "TRANSPOSE_CONV": "int8:2 int16:2",
    "UNPACK": "int8:2 uint8:2 bool:3 int16:4 float16:5 bfloat16:5 float8:6",
}
_CAST_TYPES = """uint32:2 int8:3 uint16:4 float16:5 float64:5 int4:6 bfloat16:7 int2:8 uint4:8
    float8:9"""


def _parsed(pairs: str) -> dict[str, int]:
    return {name: int(number) for name, number in (pair.split(":") for pair in pairs.split())}


_TYPE_VERSIONS = by_type({names: _parsed(pairs) for names, pairs in _BY_TYPE.items()})
_CAST_VERSIONS = _parsed(_CAST_TYPES)


def _is_hybrid(c: Call, weight: int = 1) -> bool:
    return c.dtype == "float32" and c.type(weight) in ("int8", "int4", "int2")


def _is_hybrid_by_channel(c: Call) -> bool:
    return _is_hybrid(c) and not c.weights.endswith("/tensor")


def _is_asymmetric(c: Call, weight: int = 1) -> bool:
    return _is_hybrid(c, weight) and bool(c.option("asymmetric_quantize_inputs"))


def _has_bias_type(c: Call) -> bool:
    return c.dtype == "int16" and c.option("quantized_bias_type") in ("int32", "int64")


def _is_int4(c: Call) -> bool:
    return c.weights.startswith("int4")


def _is_plain_int16(c: Call) -> bool:
    return c.dtype == "int16" and not c.is_quantized


def _is_dilated(c: Call) -> bool:
    return any(c.option(f"dilation_{side}_factor", 1) > 1 for side in "hw")


def _is_wide_broadcast(c: Call) -> bool:
    return c.rank > 4 and c.broadcasts


def _cast_version(c: Call) -> int:
    return max(_CAST_VERSIONS.get(c.type(at).partition("_")[0], 1) for at in (0, OUTPUT))


# The version that each other feature needs.
_FEATURES: dict[str, dict[int, Callable[[Call], object]]] = by_type({
    "ABS": {4: _is_plain_int16},
    "ADD": {5: _is_plain_int16},
    "BATCH_MATMUL": {4: _is_asymmetric, 5: lambda c: c.type(1) in ("int4", "uint4", "int2")},
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND": {3: lambda c: len(c.shape(0)) != 4},
    """BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN RNN
    UNIDIRECTIONAL_SEQUENCE_RNN""": {2: _is_hybrid, 3: _is_asymmetric},
    "BROADCAST_TO": {2: lambda c: True},  # version 1 was withdrawn
    "CONV_2D": {
        2: _is_hybrid, 5: _is_hybrid_by_channel, 6: lambda c: c.shape(0)[3] != c.shape(1)[3],
        7: _is_int4, 8: _has_bias_type,
    },
    "DEPTHWISE_CONV_2D": {2: _is_dilated, 4: _is_hybrid, 6: _is_hybrid_by_channel, 7: _is_int4},
    "DEQUANTIZE": {5: lambda c: c.weights.endswith("/channel")},
    "DIV": {2: _is_wide_broadcast},
    "DYNAMIC_UPDATE_SLICE": {2: lambda c: c.type(2) == "int64"},
    "EMBEDDING_LOOKUP": {
        4: lambda c: _is_int4(c) or c.weights.endswith("/channel"),
        5: lambda c: c.type(1) == "int2",
    },
    "FAKE_QUANT": {2: lambda c: c.option("narrow_range")},
    "FULLY_CONNECTED": {
        2: lambda c: c.option("weights_format") == "SHUFFLED4x16INT8", 3: _is_hybrid,
        5: lambda c: c.option("keep_num_dims"), 6: lambda c: len(c.op.inputs) == 2,
        8: lambda c: c.tensor(1).sparsity, 9: _is_asymmetric, 10: _is_int4, 11: _has_bias_type,
        12: _is_hybrid_by_channel, 13: lambda c: c.dtype == "int16" and _is_int4(c),
        14: lambda c: c.type(1) == "int2",
    },
    "GATHER": {5: lambda c: c.option("batch_dims"), 6: lambda c: c.type(1) == "int16"},
    "GATHER_ND": {4: lambda c: c.type(1) == "int16"},
    "LSTM": {
        2: lambda c: c.option("kernel_type") == "BASIC", 3: lambda c: _is_hybrid(c, 2),
        4: lambda c: _is_asymmetric(c, 2),
    },
    "MAXIMUM MINIMUM SUB": {3: _is_wide_broadcast},
    "MUL": {3: lambda c: c.scale(0) * c.scale(1) >= c.scale(OUTPUT) > 0, 7: _is_plain_int16},
    "PAD PADV2": {4: lambda c: c.rank > 4},
    "QUANTIZE": {
        2: lambda c: c.type(OUTPUT) == "int16", 3: lambda c: "/channel" in c.encoding(OUTPUT),
        4: lambda c: "int4" in (c.type(0), c.type(OUTPUT)),
        5: lambda c: "uint4" in (c.type(0), c.type(OUTPUT)),
    },
    "RESIZE_BILINEAR": {3: lambda c: c.option("half_pixel_centers")},
    "RESIZE_NEAREST_NEIGHBOR": {
        3: lambda c: c.option("half_pixel_centers") or c.option("align_corners")
    },
    "SELECT": {3: lambda c: c.rank == 5},
    "SLICE": {5: lambda c: c.rank > 4},
    "STRIDED_SLICE": {
        4: lambda c: len(c.shape(0)) > 4,
        6: lambda c: c.option("ellipsis_mask") or c.option("new_axis_mask"),
        8: lambda c: c.option("offset"),
    },
    "SVDF": {2: _is_hybrid, 4: _is_asymmetric},
    "TOPK_V2": {3: lambda c: c.type(1) == "int16"},
    "TRANSPOSE": {4: lambda c: c.rank > 4, 6: lambda c: c.rank > 5, 8: lambda c: c.rank > 6},
    "TRANSPOSE_CONV": {
        2: _is_hybrid, 3: lambda c: c.has(3), 4: lambda c: fused_activation(c.op) != "NONE",
        5: _has_bias_type,
    },
    "UNIDIRECTIONAL_SEQUENCE_LSTM": {
        2: lambda c: _is_hybrid(c, 2), 3: lambda c: _is_asymmetric(c, 2),
        4: lambda c: c.option("diagonal_recurrent_tensors"),
    },
    "WHERE": {2: lambda c: c.dtype != "bool"},
})  # fmt: skip

# The first release of TensorFlow Lite with each version of an operator, from version 1 up.
_RELEASES = by_type({
    "ABS": "1.13 2.4 2.5 2.6 2.12", "ADD": "1.5 1.14 2.4 2.6 2.13",
    "ARG_MAX ARG_MIN": "1.9 1.14 2.9", "ATAN2 RELU_0_TO_1": "2.10",
    "AVERAGE_POOL_2D MAX_POOL_2D RNN SOFTMAX": "1.5 1.14 2.3", "BATCH_MATMUL": "2.3 2.3 2.4 2.5",
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND": "1.6 1.14 2.3 2.12", "BROADCAST_TO": "2.5 2.5 2.5",
    "BIDIRECTIONAL_SEQUENCE_LSTM": "1.14 1.14 1.14",
    "BIDIRECTIONAL_SEQUENCE_RNN LOGISTIC TANH UNIDIRECTIONAL_SEQUENCE_RNN": "1.14 1.14 2.3",
    "BITCAST BITWISE_XOR RIGHT_SHIFT": "2.13", "CAST": "1.5 2.7 2.8 2.9 2.12 2.15 2.17 2.21",
    "CONCATENATION": "1.5 1.14 2.3 2.14 2.21", "CONV_2D": "1.5 1.14 1.14 2.3 2.4 2.9 2.11 2.15",
    "CUMSUM": "2.4", "DENSIFY SEGMENT_SUM": "2.2", "DEPTH_TO_SPACE": "2.1 2.5",
    "DEPTHWISE_CONV_2D": "1.5 1.12 1.14 2.2 2.3 2.3 2.11", "DIV": "1.6 2.3",
    "DEQUANTIZE": "1.13.1 1.14 1.15 2.2 2.7 2.18 2.21 2.22",
    "DYNAMIC_UPDATE_SLICE": "2.9 2.17 2.19 2.20 2.21",
    "EMBEDDING_LOOKUP": "1.13 1.14 1.14 2.18 2.21", "EQUAL": "1.14 1.14 2.3 2.13 2.21",
    "EXP": "1.7 2.12", "EXPAND_DIMS POW SHAPE": "1.10", "FAKE_QUANT": "1.5 1.10",
    "FILL": "1.13 2.3 2.5 2.12", "FLOOR NEG SIN": "1.9", "FLOOR_MOD": "1.13 2.13",
    "FLOOR_DIV GREATER_EQUAL LESS": "1.14 1.14 2.13", "GATHER_ND": "1.14 2.3 2.5 2.13 2.16",
    "FULLY_CONNECTED": "1.5 1.10 1.14 1.14 2.0 2.1 2.3 2.3 2.3 2.11 2.15 2.17 2.18 2.21",
    "GATHER": "1.6 1.14 1.15 2.4 2.5 2.13 2.15", "GELU": "2.9 2.9",
    "GREATER LESS_EQUAL LOG_SOFTMAX": "1.14 1.14", "HARD_SWISH IF WHILE": "1.15",
    "L2_NORMALIZATION SPACE_TO_DEPTH": "1.5 1.14", "LEAKY_RELU SPLIT_V": "1.13.1 2.3",
    "LOG": "1.14 2.15", "LSTM": "1.7 1.10 1.14 2.3", "MAXIMUM MINIMUM": "1.14 1.14 2.3 2.3",
    "MEAN": "1.6 1.14 2.4", "MIRROR_PAD": "1.13.1 2.3 2.12", "NOT_EQUAL": "1.14 1.14 2.3 2.21",
    "MUL": "1.5 1.14 1.15 2.3 2.6 2.11 2.13", "PACK": "1.11 1.14 2.3 2.13",
    "PAD": "1.5 1.14 2.4 2.6 2.20", "PADV2": "1.9 1.14 2.4 2.6 2.20", "PRELU": "1.8",
    "QUANTIZE": "1.14 1.15 2.7 2.21 2.21 2.21", "RANGE": "1.13 2.14", "REDUCE_PROD": "1.11 2.6",
    "REDUCE_MAX REDUCE_MIN": "1.11 1.14 2.5", "RELU": "1.5 2.1 2.5", "RELU6": "1.5 1.14 2.5",
    "RESIZE_BILINEAR": "1.7 1.14 2.2 2.5", "RESIZE_NEAREST_NEIGHBOR": "1.13.1 1.14 2.3 2.4",
    "REVERSE_V2": "1.14 2.2 2.5", "RSQRT": "1.10 2.5 2.15", "SELECT": "1.14 1.14 2.12 2.12",
    "SELECT_V2": "2.2 2.12", "SIGN": "2.11 2.12", "SLICE": "1.14 1.14 1.14 2.4 2.5 2.14 2.21",
    "SPARSE_TO_DENSE": "1.9 1.14 1.15", "SPLIT": "1.5 1.14 1.14 2.3", "SQRT": "1.10 2.21",
    "SQUARE ZEROS_LIKE": "1.12", "SQUARED_DIFFERENCE": "1.13.1 2.5", "SQUEEZE": "1.6 2.5",
    "STRIDED_SLICE": "1.6 1.14 2.1 2.2 2.5 2.6 2.14 2.14", "SUB": "1.6 1.14 2.3 2.4 2.4",
    "SUM": "1.10 1.15", "SVDF": "1.5 1.14 2.2 2.3", "TILE": "1.10.1 2.2 2.8",
    "TOPK_V2": "1.7 1.14 2.13", "TRANSPOSE": "1.6 1.14 1.15 2.3 2.4 2.12 2.14.4",
    "TRANSPOSE_CONV": "1.9 2.2 2.3 2.13 2.15", "UNPACK": "1.11 1.14 2.2 2.3 2.22",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "1.13.1 1.14 2.3 2.12", "WHERE": "1.14 2.8",
    "LOGICAL_AND LOGICAL_NOT LOGICAL_OR ONE_HOT REDUCE_ANY": "1.11",
    """ADD_N CEIL COS ELU MATRIX_DIAG MATRIX_SET_DIAG RANK REVERSE_SEQUENCE ROUND UNIQUE""": "1.14",
    "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND": "2.1",
    """CALL_ONCE COMPLEX_ABS CONV_3D HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE IMAG
    REAL RFFT2D""": "2.5",
    "ASSIGN_VARIABLE BROADCAST_ARGS CONV_3D_TRANSPOSE READ_VARIABLE REDUCE_ALL VAR_HANDLE": "2.6",
    "BUCKETIZE MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM": "2.8",
    "UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM": "2.10",
    "UNSORTED_SEGMENT_MIN": "2.11",
    "DILATE REDUCE_WINDOW STABLEHLO_RNG_BIT_GENERATOR STABLEHLO_SCATTER": "2.15",
    """STABLEHLO_ADD STABLEHLO_GATHER STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_MULTIPLY
    STABLEHLO_PAD STABLEHLO_REDUCE_WINDOW""": "2.16",
    "STABLEHLO_AND STABLEHLO_CASE STABLEHLO_CBRT STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT": "2.17",
})  # fmt: skip
_FIRST_RELEASE = "1.5"
_NEWER_THAN_LISTED = "2.22"


def version_of(call: Call) -> int:
    """The least version with all the features that an operator uses."""
    type = call.op.type
    if type == "CAST":
        return _cast_version(call)
    least = _TYPE_VERSIONS.get(type, {}).get(call.dtype.partition("_")[0], 1)
    for version, is_used in _FEATURES.get(type, {}).items():
        try:
            least = version if version > least and is_used(call) else least
        except LookupError:  # an operand is missing, which lint reports
            continue
    return least


def release_of(type: str, version: int) -> tuple[int, ...]:
    """The first release that has this version of an operator."""
    known = _RELEASES.get(type, _FIRST_RELEASE).split()
    text = known[max(version, 1) - 1] if version <= len(known) else _NEWER_THAN_LISTED
    return (*map(int, text.split(".")), 0)[:3]


def with_versions(graph: Graph) -> Graph:
    """The graph with each operator's version high enough, and `min_runtime_version` to match.

    Those of a type that are raised share one version, as in TFLite's converter and in a recipe.
    """
    needs = {
        op: needed
        for subgraph in graph.subgraphs
        for op in subgraph.operators
        if (needed := version_of(Call(op, subgraph.tensors))) > op.version
    }
    highest = {op.type: needs[op] for op in sorted(needs, key=needs.__getitem__)}
    subgraphs = []
    for subgraph in graph.subgraphs:
        raised = tuple(
            replace(op, version=highest[op.type]) if op in needs else op
            for op in subgraph.operators
        )
        is_same = raised == subgraph.operators
        subgraphs.append(subgraph if is_same else replace(subgraph, operators=raised))
    codes = {op.code for each in subgraphs for op in each.operators if op.type != "CUSTOM"}
    releases = (release_of(code.type, code.version) for code in codes)
    text = ".".join(map(str, max(releases, default=release_of("", 1))))
    data = MemoryBlob(text.encode().ljust(_MIN_RUNTIME_BYTES, b"\0"))
    metadata = [m._replace(data=data) if m.name == MIN_RUNTIME else m for m in graph.metadata]
    if all(entry.name != MIN_RUNTIME for entry in metadata):
        metadata.append(Metadata(MIN_RUNTIME, data))
    return replace(graph, subgraphs=tuple(subgraphs), metadata=tuple(metadata))

import json
import statistics
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tensorlab as tl
from tensorlab._analysis.stats import tensor_stats
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import dtype_of
from tensorlab._core.graph import Tensor
from tensorlab._core.storage import PIECE, MemoryBlob
from tests import builders, corpus

MEASURES = ["min", "max", "mean", "std", "zeros", "nans", "infs"]


def by_numpy(real):
    finite = real[np.isfinite(real)]
    moments = [f(finite) if finite.size else np.nan for f in (np.min, np.max, np.mean, np.std)]
    return [*moments, np.sum(real == 0), np.isnan(real).sum(), np.isinf(real).sum()]


def check(stored, real, quantization=None, channel_axis=0):
    """The whole tensor and each channel, against NumPy on `real` in float64."""
    dims = [f"dim_{axis}" if axis != channel_axis else "O" for axis in range(stored.ndim)]
    data = TensorData.of(stored, dims=dims, quantization=quantization)
    with np.errstate(invalid="ignore"):
        real = np.asarray(real, np.float64)
    tolerance = 1e-12 * np.abs(real[np.isfinite(real)]).max(initial=0)
    for by, groups in [(None, [real]), ("channel", np.moveaxis(real, channel_axis, 0))]:
        found = tensor_stats(data, by)[MEASURES].to_numpy(float)
        expected = np.array([by_numpy(np.ravel(group)) for group in groups])
        np.testing.assert_allclose(found[:, :4], expected[:, :4], rtol=1e-9, atol=tolerance)
        np.testing.assert_array_equal(found[:, 4:], expected[:, 4:])


@given(st.data(), st.sampled_from(["float16", "float32", "int8", "int32", "uint32", "bool"]))
def test_any_small_array_matches_numpy(data, dtype):
    stored = data.draw(hnp.arrays(dtype, hnp.array_shapes(max_dims=4)))
    check(stored, stored, channel_axis=data.draw(st.integers(0, stored.ndim - 1)))


@pytest.mark.parametrize(
    ("shape", "axis"), [((9, PIECE + 7), 0), ((PIECE // 2, 5), 1), ((2, 3, PIECE // 2 + 1), 1)]
)
def test_pieces_merge_across_threads(shape, axis):
    stored = np.random.default_rng(0).standard_normal(shape, np.float32)
    stored.flat[[3, 77, stored.size // 2, -1]] = [0, np.nan, -np.inf, -np.nan]
    check(stored, stored, channel_axis=axis)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32"])
@pytest.mark.parametrize("channel_axis", [0, 1, 2])
@pytest.mark.parametrize(
    ("block", "how"),
    [
        ((4, 6, 64), {}),
        ((1, 6, 64), {"axis": 0}),
        ((4, 6, 1), {"axis": 2}),
        ((1, 1, 32), {"block_shape": (1, 1, 32)}),
        ((2, 3, 16), {"block_shape": (2, 3, 16)}),
        ((1, 1, 48), {"block_shape": (1, 1, 48)}),
    ],
)
def test_quantized_tensors_give_real_values(dtype, channel_axis, block, how):
    rng, shape = np.random.default_rng(1), (4, 6, 64)
    stored = rng.integers(0, 20, shape).astype(dtype)
    stored.flat[:2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    grid = [-(-size // step) for size, step in zip(shape, block, strict=True)]
    scale, zero_point = rng.normal(size=grid).astype(np.float32), rng.integers(0, 9, grid)
    scale.flat[1:2] = 0
    full = [np.kron(table, np.ones(block))[:4, :6, :64] for table in (scale, zero_point)]
    if "block_shape" not in how:
        scale, zero_point = scale.ravel(), zero_point.ravel()
    quantization = tl.Quantization(scale, zero_point=zero_point, **how)
    check(stored, (stored - full[1]) * full[0], quantization, channel_axis)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("signs", [(1, 1), (-1, -1), (1, -1)])
@pytest.mark.parametrize("zero", [None, 0.0, -0.0])
def test_extremes_and_zeros_are_found_wherever_they_lie(dtype, signs, zero):
    random = np.random.default_rng(0)
    values = (random.uniform(1, 9, 13_001) * random.choice(signs, 13_001)).astype(dtype)
    if zero is not None:
        values[[5000, 13_000]] = zero
    row = xr.DataArray(values).tl.stats().iloc[0]
    assert (row["min"], row["max"]) == (values.min(), values.max())
    assert row["zeros"] == np.count_nonzero(values == 0)
    assert row["std"] == pytest.approx(values.std(dtype=np.float64), rel=1e-12)


def test_offsets_and_non_finite_scales():
    stored = np.array([[0, 2], [0, 3]], np.uint8)
    check(stored, [[-1, 0], [4, 7]], tl.Quantization([0.5, 1], axis=0, offset=[-1, 4]))
    check(stored, [[0, 2], [np.nan, np.inf]], tl.Quantization([1, np.inf], axis=0))


@pytest.mark.parametrize(
    "values",
    [
        1e9 + np.linspace(0, 1, 1001),
        np.float32(1e6) + np.arange(1000, dtype=np.float32) % 3,
        np.int32(2**31 - 1) - np.arange(100, dtype=np.int32),
        np.int64(-(2**62)) + np.arange(100),
        np.uint64(2**64 - 1) - np.arange(100, dtype=np.uint64),
        np.array([-(2**63), 2**63 - 1, 0]),
        np.full(1000, 0.1),
    ],
)
def test_a_large_mean_does_not_cancel_the_spread(values):
    row = tensor_stats(TensorData.of(values)).iloc[0]
    assert row["std"] == pytest.approx(statistics.pstdev(values.tolist()), rel=1e-10, abs=0)
    assert (row["min"], row["max"]) == (float(values.min()), float(values.max()))


def test_many_small_constants_keep_their_own_rows():
    b = builders.Builder()
    arrays = [np.arange(1 + n % 2, dtype=["i4", "f4", "i1"][n % 3]) + n % 97 for n in range(2000)]
    model = b.model(*[b.add_constant(f"c{n}", array) for n, array in enumerate(arrays)])
    assert model.stats()["mean"].tolist() == [array.mean() for array in arrays]
    assert model.stats(by="channel")["max"].tolist() == np.concatenate(arrays).tolist()


def test_scale_ranges_follow_the_channels():
    scales = tl.Quantization([[1, 2], [8, 4]], block_shape=(1, 2))
    data = TensorData.of(np.ones((2, 4), np.int8), dims="OI", quantization=scales)
    columns = ["granularity", "scale_min", "scale_max"]
    assert tensor_stats(data)[columns].to_numpy().tolist() == [["block2", 1, 8]]
    assert tensor_stats(data, "channel")[columns].to_numpy().tolist() == [
        ["block2", 1, 2],
        ["block2", 4, 8],
    ]


@pytest.mark.parametrize("by", [None, "channel"])
def test_scalars_and_empty_tensors_have_one_row(by):
    assert xr.DataArray(2.5).tl.stats(by=by)[["count", "mean", "std"]].to_numpy().tolist() == [
        [1, 2.5, 0]
    ]
    (row,) = xr.DataArray(np.empty((3, 0))).tl.stats(by=by).to_dict("records")
    assert row["count"] == row["nans"] == 0 and np.isnan(row["mean"])


def test_columns_and_agreement_with_the_accessor():
    model = builders.cnn()
    table = model.stats()
    assert " ".join(table.columns) == (
        "subgraph id name dtype shape layout role nbytes count min max mean std zeros nans infs "
        "granularity scale_min scale_max note"
    )
    channels = model.stats(by="channel").query("name == 'depthwise/weight'")
    own = model["depthwise/weight"].tl.stats(by="channel")
    pd.testing.assert_frame_equal(channels[own.columns].reset_index(drop=True), own)
    assert own["channel"].tolist() == list(range(8))
    assert (own["count"].sum(), own["nbytes"].sum()) == (72, 288)
    with pytest.raises(tl.ArgumentError, match="choose from channel"):
        model.stats(by="row")


def awkward_model():
    b = builders.Builder()
    b.add_constant("complex\x01\r=", np.ones(2, np.complex64))
    short = b.weight("short", 4, 4)
    b.tensors[short] = replace(b.tensors[short], data=MemoryBlob(b"abc"))
    words = MemoryBlob(np.array([1, 12, 14], np.int32).tobytes() + b"hi")
    b.add(Tensor("words", dtype_of("string"), (1,), words))
    return b.model(b.add_constant("=1+1", np.array([1.0, 3.0], np.float32)))


@pytest.mark.parametrize("by", [None, "channel"])
def test_constants_without_statistics_are_marked_rows(by):
    table = awkward_model().stats(by=by)
    assert table[MEASURES][:3].isna().all(axis=None)
    for note, word in zip(table["note"], ["complex64", "damaged", "string"], strict=False):
        assert word in note
    assert table["mean"][3:].mean() == 2 and not table["note"][3:].any()


def test_a_model_without_constants_has_an_empty_table():
    b = builders.Builder()
    empty = b.model(b.input("x", [1])).stats()
    assert empty.empty and empty.dtypes.equals(builders.cnn().stats().dtypes)


def survives_export(table, folder):
    table.to_csv(folder / "t.csv")
    table.to_parquet(folder / "t.parquet")
    table.to_excel(folder / "t.xlsx")
    assert len(pd.read_csv(folder / "t.csv")) == len(pd.read_excel(folder / "t.xlsx")) == len(table)
    pd.testing.assert_frame_equal(pd.read_parquet(folder / "t.parquet"), table)


def test_awkward_names_survive_export(tmp_path):
    survives_export(awkward_model().stats(), tmp_path)


@cache
def corpus_stats():
    expected = json.loads((corpus.ROOT / "expected.json").read_text())["files"]
    return {name: (tl.open(corpus.ROOT / name).stats(), expected[name]) for name in expected}


@corpus.needs_corpus
@pytest.mark.xdist_group("corpus_stats")
@pytest.mark.filterwarnings("ignore:person_detect")
def test_the_corpus_matches_independent_readers():
    assert len(corpus_stats()) == 242
    for name, (table, expected) in corpus_stats().items():
        rows = {(row.subgraph, row.id): row for row in table.itertuples()}
        assert list(rows) == [tuple(entry[:2]) for entry in expected["constants"]], name
        for subgraph, index, _, _, _, *numbers in expected["constants"]:
            row = rows[subgraph, index]
            if len(numbers) == 1:
                assert row.note or np.isfinite(row.mean), (name, row)
            elif any(isinstance(number, str) for number in numbers):
                assert row.nans + row.infs > 0, (name, row)
            else:
                close = pytest.approx(numbers[2], abs=1e-12 * max(map(abs, numbers)))
                assert [row.min, row.max, row.mean] == [*numbers[:2], close], (name, row)


@corpus.needs_corpus
@pytest.mark.xdist_group("corpus_stats")
@pytest.mark.filterwarnings("ignore:person_detect")
def test_the_corpus_tables_survive_export(tmp_path):
    tables = [table for table, _ in corpus_stats().values()]
    survives_export(pd.concat(tables, ignore_index=True), tmp_path)

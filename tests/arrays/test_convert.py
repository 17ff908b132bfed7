import pickle
import tracemalloc
from dataclasses import replace

import dask
import numpy as np
import pytest
import xarray as xr

import tensorlab as tl
from tensorlab._arrays.convert import to_array, to_data
from tensorlab._core import views
from tensorlab._core.data import TensorData
from tensorlab._core.rearrange import permute
from tensorlab._core.storage import PIECE
from tests.builders import Builder
from tests.tensors import BACKINGS, GRANULARITIES, assert_real, lazy, quantized

MATRIX = np.random.default_rng(0).integers(-128, 128, (300, 8192), np.int8)


def refuse_to_compute(*_, **__):
    raise AssertionError("computed")


def test_nothing_is_read_until_values_are_needed():
    w, values = lazy(MATRIX, "OI", tl.Quantization(np.ones(300), axis=0))
    derived = w.T[5:].tl.to_layout("OI").tl.relabel("NC").tl.real().tl.reshape(-1)
    assert "dtype=float32" in repr(derived) and "w" in derived._repr_html_()
    assert w.tl.without_scales().tl.with_scales(2).tl.quantization.scale == 2
    assert values.reads == []


def test_an_untouched_array_gives_back_its_own_values_and_blocks():
    blocks = tl.Quantization(np.ones((300, 256)), block_shape=(1, 32))
    w, values = lazy(MATRIX, "OI", blocks)
    for same in (w, w.T.T, w[:], w.copy(), w.rename(O="X"), w.tl.to_layout("OI")):
        assert to_data(same).values is values and to_data(same).quantization is blocks


@pytest.mark.parametrize(
    ("index", "wanted"),
    [(np.s_[[299, 0]], 2 * 8192), (np.s_[7, 10:20], 10), (np.s_[:, 5], 300), (np.s_[::100], 24576)],
)
def test_a_slice_reads_only_itself(index, wanted):
    w, values = lazy(MATRIX, "OI")
    np.testing.assert_array_equal(w[index].T.values, MATRIX[index].T)
    assert sum(values.reads) == wanted


def test_large_slices_are_read_in_pieces():
    w, values = lazy(MATRIX, "OI")
    for index in (np.s_[1:, ::2], np.s_[np.arange(299, 0, -1), 3:], np.s_[::-1]):
        np.testing.assert_array_equal(w[index].values, MATRIX[index])
    assert max(values.reads) <= PIECE


def test_a_transpose_takes_little_more_memory_than_its_result():
    w, _ = lazy(MATRIX, "OI")
    tracemalloc.start()
    transposed = w.T.values
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(transposed, MATRIX.T)
    assert peak < 1.3 * MATRIX.nbytes


@pytest.mark.parametrize(("band_bytes", "passes"), [(1 << 24, 1), (1 << 20, 3)])
def test_streaming_a_transpose_takes_a_pass_per_band(monkeypatch, band_bytes, passes):
    monkeypatch.setattr(views, "_BAND_BYTES", band_bytes)
    w, values = lazy(MATRIX, "OI")
    moved, starts = permute(to_data(w), (1, 0)).values, range(0, MATRIX.size, 100_003)
    pieces = [moved.read(start, min(start + 100_003, MATRIX.size)) for start in starts]
    np.testing.assert_array_equal(np.concatenate(pieces), MATRIX.T.ravel())
    assert sum(values.reads) <= passes * MATRIX.size
    assert not moved._bands


def test_an_index_out_of_range_is_an_index_error():
    w, _ = lazy(MATRIX, "OI")
    for index in (300, [0, -301]):
        with pytest.raises(IndexError):
            w[index].load()


def test_writing_to_an_array_changes_only_that_array():
    source = np.zeros((2, 3), np.int8)
    w, _ = lazy(source, "OI")
    for edited in (w.copy(), w.T, w.compute()):
        edited[0, 0] = 9
        assert to_data(edited).stored()[0, 0] == 9
    assert not source.any() and not w.values.any()


def test_a_record_does_not_follow_later_writes_to_its_array():
    array = xr.DataArray(np.zeros(3, np.float32))
    data = to_data(array)
    array[0] = 1
    assert not data.stored().any()
    assert np.shares_memory(to_data(array, borrow=True).stored(), array.values)


def test_target_and_notes_travel_in_attrs():
    data = replace(TensorData.of(np.ones(3), "x"), target="one", notes={"kernels": "reference"})
    array = to_array(data)[1:].assign_attrs(mine=[1], not_json=object())
    back = to_data(array)
    assert (back.name, back.target) == ("x", "one")
    assert back.notes == {"kernels": "reference", "mine": [1]}


def test_a_stale_stored_type_gives_way_where_there_are_no_scales():
    half, _ = lazy(np.array([1.0, 2.5], np.float32), "C", dtype="bfloat16")
    assert to_data(half * 2).dtype.name == "bfloat16"
    assert to_data(half * np.float32(1.001)).dtype.name == "float32"
    assert to_data(half.astype(np.float64)).dtype.name == "float64"


def test_ggml_tensors_become_plain_codes_once_their_blocks_are_cut():
    blocks = tl.Quantization(np.ones((2, 2)), block_shape=(1, 32))
    w, _ = lazy(np.ones((2, 64), np.int8), "OI", blocks, "ggml_q4_0")
    assert to_data(w[1:, 32:]).dtype.name == "ggml_q4_0"
    assert to_data(w[:, 3:]).dtype.name == to_data(w.T).dtype.name == "int4"


def test_a_coordinate_that_only_happens_to_be_called_scale_is_left_alone():
    wavelets = xr.DataArray([1.0, 2.0], {"scale": [4, 8]})
    assert wavelets.tl.quantization is None and wavelets.tl.real().equals(wavelets)


@pytest.mark.parametrize("granularity", GRANULARITIES)
def test_pickles_keep_slices_and_scales(granularity):
    w, real = quantized(granularity)
    assert_real(pickle.loads(pickle.dumps(w.T[1:])), real.T[1:])


@pytest.mark.parametrize("granularity", GRANULARITIES)
def test_dask_arrays_stay_lazy_and_keep_their_chunks(granularity):
    w, real = quantized(granularity)
    chunked = w.chunk({"O": 2, "I": 3}).assign_coords({k: v.variable for k, v in w.coords.items()})
    with dask.config.set(scheduler=refuse_to_compute):
        result = chunked.tl.to_layout("OIHW").tl.real()
        assert result.tl.reshape((5, -1)).chunks and chunked.tl.without_scales().chunks
    assert result.chunksizes == chunked.chunksizes
    np.testing.assert_array_equal(result, real.transpose(*"OIHW"))


def test_each_dask_chunk_is_computed_once():
    sizes = []
    source = xr.DataArray(MATRIX, dims=["O", "I"]).chunk({"O": 100}).data
    source = source.map_blocks(lambda x: sizes.append(x.size) or x, meta=MATRIX[:0, :0])
    w = xr.DataArray(source, dims=["O", "I"]).tl.with_scales(0.5)
    np.testing.assert_array_equal(w.tl.real(), MATRIX * 0.5)
    np.testing.assert_array_equal(to_data(w).real(), MATRIX * 0.5)
    assert sum(sizes) == 2 * MATRIX.size


@pytest.mark.parametrize("backing", BACKINGS)
def test_real_keeps_labels_and_drops_scales(backing):
    w, _ = quantized("channel")
    real = BACKINGS[backing](w.assign_coords(O=list("abcde"))).tl.real()
    assert list(real.coords) == ["O"] and real.sel(O="c").shape == (3, 2, 7)
    assert (real.name, real.attrs["stored_dtype"], real.tl.quantization) == ("w", "float32", None)


@pytest.mark.parametrize("granularity", GRANULARITIES)
def test_methods_leave_their_array_as_it_was(granularity):
    w, _ = quantized(granularity)
    w.tl.real(), w.tl.without_scales(), w.tl.with_scales(2), w.tl.reshape(w.shape, "NCHW")
    assert w.identical(quantized(granularity)[0])


def test_strings_have_no_real_values():
    with pytest.raises(tl.UnsupportedError, match="string"):
        xr.DataArray(np.array([b"a"], object)).tl.real()


@pytest.mark.parametrize("scheme", ["q4_0", "q4_1", "q8_0", "int4/block32/asym"])
def test_slices_of_a_packed_file_match_the_whole(tmp_path, scheme):
    b = Builder()
    index = b.weight("w", 64, 1024)
    q = tl.sample()["hidden/weight"].tl.quantize(scheme, target="one")
    b.store(index, to_data(q))
    b.model(index, format="circle").save(tmp_path / "net.circle")
    w = tl.open(tmp_path / "net.circle")["w"]
    np.testing.assert_array_equal(w.T[40:99, [5, 1]].tl.real(), w.tl.real().values.T[40:99, [5, 1]])
    assert len(pickle.dumps(w)) < 4000

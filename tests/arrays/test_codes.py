"""Whatever xarray does to codes, their real values are right or refused."""

import operator
import pickle
import warnings

import numpy as np
import pytest
import xarray as xr

import tensorlab as tl
from tests.tensors import lazy

SCHEMES = ["int8/tensor", "int8/channel", "uint8/tensor", "uint8/channel", "int4/block32", "q4_1"]
MASK = xr.DataArray(np.arange(64) % 3 == 0, dims="I")
BACKINGS = {
    "lazy": lambda q: q,
    "memory": lambda q: q.compute(),
    "dask": lambda q: q.chunk({"O": 4}),
}


def weights(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(0.3, size=(6, 64)) * rng.uniform(0.2, 5, (6, 1))
    return lazy(values.astype(np.float32), "OI")[0]


def unread(q):
    return lazy(q.values.copy(), q.dims, q.tl.quantization, q.attrs["stored_dtype"])[0]


def assigned(key, value):
    def operation(a, b):
        a = a.copy()
        a[key] = value(a, b)
        return a

    return operation


def written_by(function, *arguments):
    def operation(a, b):
        a = a.compute().copy()
        function(a.data, *arguments)
        return a

    return operation


def through_a_view(a, b):
    a = a.compute().copy()
    a[0][:4] = 3
    return a


def added_later(a, b):
    dataset = xr.Dataset()
    dataset["b"], dataset["a"] = b, a
    return dataset["a"]


def labelled(a):
    return a.assign_coords(O=np.arange(a.sizes["O"]), I=np.arange(a.sizes["I"]))


MOVES = {
    "isel": lambda a, b: a.isel(O=[4, 0, 0], I=slice(32, None)),
    "one value": lambda a, b: a[2, 5],
    "points": lambda a, b: a.compute().isel(
        O=xr.Variable("p", [1, 3]), I=xr.Variable("p", [9, 40])
    ),
    "sel": lambda a, b: labelled(a).sel(O=[3, 1]),
    "drop_isel": lambda a, b: a.drop_isel(O=[1]),
    "transpose": lambda a, b: a.T,
    "reverse": lambda a, b: a[::-1, ::-1],
    "expand_dims": lambda a, b: a.expand_dims(N=2),
    "broadcast": lambda a, b: a.broadcast_like(xr.DataArray([1, 2], dims="N")),
    "stack": lambda a, b: a.stack(z=["I", "O"]),
    "concat its parts": lambda a, b: xr.concat([a[3:], a[:2]], "O"),
    "roll with coordinates": lambda a, b: a.roll(O=2, roll_coords=True),
    "reindex": lambda a, b: labelled(a).reindex(O=[5, 2]),
    "astype to its own": lambda a, b: a.astype(a.dtype),
    "copy": lambda a, b: a.copy(),
    "pickle": lambda a, b: pickle.loads(pickle.dumps(a[1:])),
    "chunk and compute": lambda a, b: a.chunk({"O": 2, "I": 32}).T.compute(),
    "alone in a Dataset": lambda a, b: xr.Dataset({"a": a, "n": ("O", np.ones(6))})["a"],
}
OTHERS = {
    "add one": lambda a, b: a + 1,
    "add in place": lambda a, b: operator.iadd(a.copy(), 1),
    "add another": lambda a, b: a + b,
    "subtract itself": lambda a, b: a - a,
    "double": lambda a, b: a * 2,
    "halve": lambda a, b: a // 2,
    "negate": lambda a, b: -a,
    "abs": lambda a, b: abs(a),
    "sign": lambda a, b: np.sign(a),
    "square": lambda a, b: a**2,
    "round": lambda a, b: a.round(),
    "imag": lambda a, b: a.imag,
    "clip": lambda a, b: a.clip(1, 3),
    "relu": lambda a, b: a.clip(0),
    "maximum": lambda a, b: np.maximum(a, b),
    "where zero": lambda a, b: a.where(MASK, 0),
    "where one": lambda a, b: a.where(MASK, 1),
    "where another": lambda a, b: a.where(MASK, b),
    "where nothing": lambda a, b: a.where(MASK),
    "where and drop": lambda a, b: a.where(MASK, 0, drop=True),
    "xr.where": lambda a, b: xr.where(MASK, b, a, keep_attrs=True),
    "pad zero": lambda a, b: a.pad(I=(0, 4), constant_values=0),
    "pad two": lambda a, b: a.pad(I=(1, 0), constant_values=2),
    "pad edge": lambda a, b: a.pad(O=1, mode="edge"),
    "pad wrap": lambda a, b: a.pad(I=2, mode="wrap"),
    "pad maximum": lambda a, b: a.pad(O=1, mode="maximum"),
    "roll channels": lambda a, b: a.roll(O=1),
    "roll along": lambda a, b: a.roll(I=5),
    "shift channels": lambda a, b: a.shift(O=1, fill_value=0),
    "shift along": lambda a, b: a.shift(I=3, fill_value=0),
    "reindex and fill": lambda a, b: labelled(a).reindex(I=[0, 99], fill_value=0),
    "reindex and fill with 9": lambda a, b: labelled(a).reindex(I=[0, 99], fill_value=9),
    "unstack": lambda a, b: labelled(a).stack(z=["O", "I"]).unstack(),
    "unstack and fill": lambda a, b: labelled(a).stack(z=["O", "I"])[1:].unstack(fill_value=0),
    "abs and unstack": lambda a, b: abs(labelled(a)).stack(z=["O", "I"]).unstack(),
    "abs and index": lambda a, b: abs(a).T[3:].copy(),
    "max along": lambda a, b: a.max("I"),
    "min of channels": lambda a, b: a.min("O"),
    "max": lambda a, b: a.max(),
    "sum": lambda a, b: a.sum("I", dtype=a.dtype),
    "cumsum": lambda a, b: a.cumsum("I", dtype=a.dtype),
    "diff": lambda a, b: a.diff("I"),
    "dot": lambda a, b: a.dot(a, dim="I"),
    "coarsen": lambda a, b: a.coarsen(I=2).max(),
    "coarsen channels": lambda a, b: a.coarsen(O=2).max(),
    "windows": lambda a, b: a.rolling(I=2).construct("w", fill_value=0),
    "groups": lambda a, b: a.groupby(MASK.rename("odd")).max(),
    "zeros_like": lambda a, b: xr.zeros_like(a),
    "ones_like": lambda a, b: xr.ones_like(a),
    "sort": lambda a, b: xr.apply_ufunc(np.sort, a.T.compute(), keep_attrs=True),
    "assign itself": assigned(0, lambda a, b: a[0]),
    "assign plain codes": assigned(0, lambda a, b: a[5].values),
    "assign a channel": assigned(0, lambda a, b: a[5]),
    "assign another": assigned(slice(2), lambda a, b: b[:2].variable),
    "assign zero": assigned((1, slice(9)), lambda a, b: 0),
    "assign a number": assigned((slice(1, 3), 3), lambda a, b: 2),
    "assign through a view": through_a_view,
    "add at": written_by(np.add.at, 0, 1),
    "copyto": written_by(np.copyto, 3),
    "fill_diagonal": written_by(np.fill_diagonal, 3),
    "concat channels": lambda a, b: xr.concat([a, b], "O"),
    "concat along": lambda a, b: xr.concat([a, b], "I"),
    "concat one that is read": lambda a, b: xr.concat([a.compute(), b], "I"),
    "concat anew": lambda a, b: xr.concat([a, b], "N"),
    "concat and override": lambda a, b: xr.concat([a, b], "N", coords="minimal", compat="override"),
    "second in a Dataset": added_later,
    "first in a Dataset": lambda a, b: xr.Dataset({"a": a}).assign(b=b)["a"],
    "merge": lambda a, b: xr.merge([b.rename("b"), a.rename("a")], compat="override")["a"],
    "to_dataarray": lambda a, b: xr.Dataset({"a": a}).assign(b=b).to_dataarray(),
}


@pytest.fixture(scope="module")
def pairs():
    floats = weights(1), weights(2)
    return {scheme: [unread(w.tl.quantize(scheme)) for w in floats] for scheme in SCHEMES}


def outcome(operation, pair, backing):
    """Whether the real values are right or refused, or else what went wrong."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # xarray announces its new defaults
        expected = operation(*(q.copy().tl.real().compute() for q in pair))
        try:
            result = operation(*(BACKINGS[backing](q.copy()) for q in pair))
        except xr.MergeError:  # xarray saw a conflict itself
            return "refused"
        try:
            real = result.tl.real().transpose(*expected.dims).values
        except tl.ArgumentError as error:
            return "refused" if ".tl.real()" in str(error) else str(error)
    return "right" if np.allclose(real, expected, atol=1e-5, equal_nan=True) else "wrong"


@pytest.mark.parametrize(
    ("scheme", "backing", "new_defaults"),
    [(scheme, "memory", index % 2 == 0) for index, scheme in enumerate(SCHEMES)]
    + [(scheme, "lazy", index % 2 == 1) for index, scheme in enumerate(SCHEMES)]
    + [("uint8/channel", "dask", True), ("int4/block32", "dask", False)],
)
def test_every_operation_is_right_or_refused(pairs, scheme, backing, new_defaults):
    with xr.set_options(use_new_combine_kwarg_defaults=new_defaults):
        found = {n: outcome(f, pairs[scheme], backing) for n, f in (MOVES | OTHERS).items()}
    assert {name: found[name] for name in MOVES if found[name] != "right"} == {}
    assert {name: text for name, text in found.items() if text not in ("right", "refused")} == {}


@pytest.mark.parametrize(
    "name",
    [
        *("where zero", "pad zero", "assign zero", "zeros_like", "relu", "abs", "negate"),
        *("max along", "roll along", "shift along", "concat channels", "unstack"),
        "assign itself",
    ],
)
def test_what_means_the_same_on_symmetric_codes_still_works(pairs, name):
    assert outcome(OTHERS[name], pairs["int8/channel"], "memory") == "right"


def test_the_error_names_the_operation(pairs):
    with pytest.raises(tl.ArgumentError, match=r"'w' holds quantized codes.*changed by `add`"):
        (pairs["int8/channel"][0] + 1).T.tl.stats()


def test_codes_and_scales_can_still_be_set_on_purpose(pairs):
    q = pairs["uint8/channel"][0].compute()
    codes, (scale, zero) = q.values[::-1], (q.scale.values[:, None], q.zero_point.values[:, None])
    by_data, by_values = q.copy(), q.copy()
    by_data.data, by_values.values[:] = codes, codes
    rescaled = (q + 0).tl.without_scales().copy(data=codes).tl.with_scales(q.tl.quantization)
    for edited in (q.copy(data=codes), by_data, by_values, rescaled):
        np.testing.assert_allclose(edited.tl.real(), (codes - zero) * scale, rtol=1e-6)
    np.testing.assert_allclose(q.assign_coords(scale=q.scale * 2).tl.real(), q.tl.real() * 2)


def test_a_float_tensor_does_not_take_the_scales_of_its_dataset(pairs):
    w = weights(1)
    assert xr.Dataset({"w": w, "q": pairs["int8/channel"][0]})["w"].tl.real().variable.equals(w)


def test_codes_serve_as_a_numpy_array(pairs):
    q = pairs["int8/channel"][0].copy()
    plain = q.tl.without_scales().compute()
    assert type(q.values) is type(plain.data) is np.ndarray
    assert isinstance(q.data, np.ndarray)
    np.testing.assert_equal(q.data, plain.data)
    assert q.data.tobytes() == plain.data.tobytes() and q.data.max() == plain.data.max()
    assert (
        int(q.min()) == -127
        and f"{q.max():4d}" == " 127"
        and q.to_pandas().equals(plain.to_pandas())
    )
    assert repr(q[:2, :3]).splitlines()[1:3] == repr(plain[:2, :3]).splitlines()[1:3]


def test_editing_a_computed_copy_leaves_the_lazy_array_alone(pairs):
    q = unread(pairs["int8/channel"][0].copy())
    q.compute()[0] = 0
    assert q.equals(pairs["int8/channel"][0].copy())


def test_showing_codes_reads_nothing():
    q, values = lazy(np.ones((2, 3), np.int8), "OI", tl.Quantization(0.5))
    assert "6 values" in repr(q) and q.T._repr_html_() and repr(q.to_dataset())
    assert values.reads == []


def test_netcdf_keeps_scales_or_says_what_to_do(pairs, tmp_path):
    q = pairs["uint8/channel"][0]
    q.to_netcdf(tmp_path / "w.nc", engine="h5netcdf")
    back = xr.load_dataarray(tmp_path / "w.nc")
    assert back.T[3:].tl.real().equals(q.T[3:].tl.real())
    with pytest.raises(tl.ArgumentError, match="changed after it was read"):
        abs(back).tl.real()
    with pytest.raises(tl.TensorlabError, match=r"netCDF.*\.tl\.dump"):
        pairs["int4/block32"][0].to_netcdf(tmp_path / "blocks.nc", engine="h5netcdf")


@pytest.mark.parametrize("chunks", [None, {"O": 16}])
def test_arrays_that_xarray_opened_are_guarded(tmp_path, chunks):
    tl.sample().quantize("uint8/channel").save(tmp_path / "net.circle")
    q = xr.open_dataarray(tmp_path / "net.circle", group="hidden/weight", chunks=chunks)
    assert q[3:].T.tl.real().equals(q.tl.real()[3:].T)
    with pytest.raises(tl.ArgumentError, match="changed"):
        abs(q).tl.real()
    if chunks is None:
        with pytest.raises(tl.ArgumentError, match="assignment"):
            OTHERS["assign a number"](q, q).tl.real()

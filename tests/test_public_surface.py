"""The public names are these, and each has a docstring with an example."""

import inspect
import subprocess
import sys

import pytest
import xarray as xr

import tensorlab as tl

TOP = """compare from_recipe open read_dump read_plan sample sample_data survey unpack
    write_table diagnose evaluate images stream
    Inspector Model Plan Quantization Scheme TensorFiller TensorInfo Trace"""
ERRORS = """TensorlabError TensorlabWarning ArgumentError ArgumentTypeError FileError FormatError
    MissingExtraError MissingFileError RunError TensorKeyError UnsupportedError"""
MODEL = """files labels
    buffer calibrate changes dequantize dump dump_vectors
    extract fold_batch_norms format info inputs
    inspect lint
    metadata operator_codes operators optimize outputs plan quantize refill replace run save
    sensitivity signatures stats steps subgraphs tensors to_qconfig to_recipe version with_batch
    with_shapes cost"""
ACCESSOR = """dump error fake_quantize from_bounds layout pack quantization quantize real relabel
    reshape show stats to_bounds to_layout with_scales without_scales"""

Accessor = xr.DataArray.tl


def members(owner):
    """The public members that our own classes give it."""
    ours = [base for base in owner.__mro__ if base.__module__.startswith("tensorlab")]
    return {n: v for base in ours for n, v in vars(base).items() if not n.startswith("_")}


def test_the_names_are_fixed():
    assert sorted(tl.__all__) == sorted(TOP.split() + ERRORS.split())
    assert sorted(members(tl.Model)) == sorted(MODEL.split())
    assert sorted(members(Accessor)) == sorted(ACCESSOR.split())


@pytest.mark.parametrize("name", TOP.split())
def test_each_top_name_has_an_example(name):
    assert ">>>" in getattr(tl, name).__doc__


@pytest.mark.parametrize("owner", [tl.Model, Accessor, tl.Trace, tl.TensorInfo, tl.TensorFiller])
def test_each_method_has_an_example(owner):
    methods = {n: v for n, v in members(owner).items() if callable(v) or isinstance(v, property)}
    assert [name for name, method in methods.items() if ">>>" not in (method.__doc__ or "")] == []


@pytest.mark.parametrize("name", ERRORS.split()[2:])
def test_each_error_is_ours_and_a_built_in(name):
    error = getattr(tl, name)
    built_in = {base for base in inspect.getmro(error) if base.__module__ == "builtins"}
    assert issubclass(error, tl.TensorlabError)
    assert built_in > {Exception, BaseException, object}


def test_loading_the_extension_and_opening_a_model_import_no_job(tmp_path):
    tl.sample().save(path := tmp_path / "m.circle")
    code = """
import sys, IPython
IPython.InteractiveShell.instance().run_line_magic("load_ext", "tensorlab")
sys.modules["tensorlab"].open(sys.argv[1]).tensors
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", code, path], text=True).split()
    jobs = "_numerics.tensor _optimize _runtime _widgets _render _passes.editor _analysis.lint"
    assert "tensorlab._commands.magics" in loaded
    assert not {f"tensorlab.{name}" for name in jobs.split()} & set(loaded)


def test_importing_loads_nothing_heavy():
    heavy = (
        "numba h5py ml_dtypes ai_edge_litert circle_schema ipywidgets anywidget distributed tqdm"
    )
    code = f"import sys, tensorlab; print(*set({heavy.split()}) & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []

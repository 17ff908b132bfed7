import builtins
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import tensorlab as tl

RECIPE = """
operand { name: "x" type: FLOAT32 shape { dim: 3 } }
operand { name: "$b" shape { dim: 3 } filler { tag: "constant" arg: "0.5" } }
operand { name: "y" shape { dim: 3 } }
operation { type: "Add" input: "x" input: "$b" output: "y" }
input: "x" output: "y"
"""


@pytest.fixture
def shell(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # IPython replaces it
    monkeypatch.setattr(builtins, "__IPYTHON__", True, raising=False)
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.run_cell("%load_ext tensorlab\nm = %tl open net.circle").raise_error()
    yield shell
    shell.cleanup()
    InteractiveShell.clear_instance()


def value(shell, cell):
    outcome = shell.run_cell(cell)
    outcome.raise_error()
    return outcome.result


def test_reload_and_unload(shell):
    value(shell, "%reload_ext tensorlab")
    assert isinstance(value(shell, "%tensorlab open net.circle"), tl.Model)
    value(shell, "%unload_ext tensorlab")
    for name in ("tl", "tensorlab"):
        assert shell.find_line_magic(name) is None and shell.find_cell_magic(name) is None


def test_a_terminal_gets_text_and_a_kernel_the_inspector(shell, capsys):
    capsys.readouterr()
    assert value(shell, "%tl net.circle  # the inspector") is None
    assert capsys.readouterr().out == f"{tl.open('net.circle')}\n"
    shell.kernel = object()
    assert isinstance(shell.run_line_magic("tl", "m"), tl.Inspector)


@pytest.mark.parametrize(
    "word", ["m", "$m", "$path", "path", '"my models/a b.circle"', "~/net.circle"]
)
def test_ways_to_name_a_model(shell, word):
    Path("my models").mkdir()
    tl.sample().save("my models/a b.circle")
    shell.user_ns["path"] = Path("my models/a b.circle")
    assert value(shell, f"%tl stats {word}").equals(tl.sample().stats())


def test_a_variable_beats_a_file_unless_it_is_no_model(shell, folder):
    tl.sample().quantize("int8").save("q.circle")
    for name in ("m", "n"):
        (folder / name).write_bytes(Path("q.circle").read_bytes())
    shell.user_ns["n"] = 3
    assert value(shell, "%tl open m") is shell.user_ns["m"]
    assert value(shell, "%tl open n")["conv/weight"].dtype == np.int8


def test_a_function_sees_its_own_variables(shell):
    cell = "def f(own, bits):\n    q = %tl quantize own int$bits\n    return q\nf(m, 16)"
    assert value(shell, cell)["conv/weight"].dtype == np.int16


def test_variables_hold_data_arrays_and_executors(shell):
    shell.user_ns.update(x=np.load("x.npy"), uint8=np.uint8, skip={"logits": "int16"})
    value(shell, "q = %tl quantize m uint8 --activations uint8 --data x --overrides skip")
    assert shell.user_ns["q"]["logits/weight"].dtype == np.int16
    value(shell, "w = q['hidden/weight']\n%tl dump w -o w.npz")
    np.testing.assert_array_equal(tl.read_dump("w.npz").tl.real(), shell.user_ns["w"].tl.real())
    assert len(value(shell, "trace = m.run(x[:1], keep=['conv'])\n%tl stats trace conv")) == 1
    with ThreadPoolExecutor(1) as pool:
        shell.user_ns.update(pool=pool, files=["net.circle"])
        assert value(shell, "%tl survey $files --executor pool").equals(tl.survey("net.circle"))


def test_recipes(shell):
    value(shell, f"%%tl from_recipe tiny{RECIPE}")
    assert shell.user_ns["tiny"]["$b"].values.tolist() == [0.5] * 3
    text = value(shell, "%tl recipe tiny")
    assert shell.display_formatter.format(text)[0]["text/plain"] == text


@pytest.mark.parametrize(
    ("cell", "says"),
    [
        ("%tl stast m", "Did you mean 'stats'"),
        ("%tl stats mm", "no such variable or file"),
        ("%tl stats In", "of type list"),
        ("%tl quantize m In", "not list"),
        ("%tl quantize m int8 --data xx", "xx"),
        ("%tl open $nowhere", "no variable 'nowhere'"),
        (r"%tl open C:\new\a.circle", r"C:\new\a.circle"),
        ("%%tl stats m\n1", "one percent"),
        (f"%%tl from_recipe 2x{RECIPE}", "name of a variable"),
        ("%%tl from_recipe r\noprand {}", "operand"),
    ],
)
def test_a_mistake_is_one_line_and_stops_the_cell(shell, capsys, cell, says):
    assert not shell.run_cell(cell).success
    printed = capsys.readouterr()
    assert printed.err.count("\n") == 1 and says in printed.err and "Traceback" not in printed.out


def test_help(shell, capsys):
    value(shell, "%tl\n%tl quantize --help")
    printed = capsys.readouterr().out
    assert "usage: %tl COMMAND" in printed and "--override" in printed and " lab " not in printed


def test_a_semicolon_hides_the_result(shell):
    assert value(shell, "%tl stats m -o s.csv;") is None
    assert Path("s.csv").exists()


def test_show_with_a_tensor_data_and_a_reference(shell, capsys):
    value(shell, "small = m.quantize('int8')\n%tl show small --data x.npy\n%tl show m logits")
    printed = capsys.readouterr()
    assert "needs a notebook" in printed.err and str(tl.sample().info("logits")) in printed.out
    shell.kernel = object()
    ui = shell.run_line_magic("tl", "small --data x.npy --reference m")
    assert ui.model["conv/weight"].dtype == np.int8
    viewer = shell.run_line_magic("tl", "m conv/weight")
    assert type(viewer) is type(tl.sample()["conv/weight"].tl.show())


def test_schemes_and_fillers_come_from_variables(shell):
    shell.user_ns.update(wide=["int8", tl.Scheme("int16")], filler=tl.TensorFiller(tl.sample()))
    shell.user_ns["filler"]["logits/bias"] = [7.5] * 10
    table = value(shell, "%tl sensitivity m --data x.npy --schemes $wide int4,int2")
    assert table["scheme"].nunique() == 4
    assert '"7.5"' in value(shell, "%tl recipe m --filler filler")


def test_advice_names_options_and_not_keywords(shell):
    error = shell.run_cell("%tl quantize m --activations int8 --data x.npy").error_in_exec
    assert "pass --target litert" in str(error)

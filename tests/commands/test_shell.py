import inspect
import json
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tensorlab as tl
from tensorlab._commands.catalog import SHELL_COMMANDS
from tensorlab._commands.command import parse
from tensorlab._commands.shell import main
from tensorlab._core.storage import MemoryBlob
from tests import builders


@pytest.fixture
def run(folder, capsys):
    def run(line, code=0):
        assert main(shlex.split(line)) == code, capsys.readouterr()
        return capsys.readouterr()

    return run


def test_help_covers_every_command(run):
    overview = run("").out
    for name in SHELL_COMMANDS:
        assert f"\n  {name} " in overview
        assert run(f"help {name}").out == run(f"{name} -h").out
        assert f"example: tensorlab {name} " in run(f"{name} --help").out


@pytest.mark.parametrize("line", ["net.circle", "show net.circle", "open ~/net.circle"])
def test_a_model_prints_its_summary(run, line):
    assert run(line).out == f"{tl.open('net.circle')}\n"


def test_stats(run):
    assert len(run("stats net.circle").out.splitlines()) == 1 + len(tl.sample().stats())
    assert "Wrote s.parquet" in run("stats net.circle --by channel conv/weight -o s.parquet").out
    expected = tl.sample()["conv/weight"].tl.stats(by="channel")
    assert pd.read_parquet("s.parquet")["std"].equals(expected["std"])


def test_survey(run):
    run("survey . '*.tflite' -o s.csv")
    assert list(pd.read_csv("s.csv")["path"].unique()) == ["net.circle", "*.tflite"]


def test_quantize_saves_what_python_would(run):
    overrides = "--override 'logits/*=none' --override 9=int8"
    assert "hidden/weight" in run(f"quantize net.circle int4/block32 {overrides} -o a.tflite").out
    tl.sample().quantize("int4/block32", overrides={"logits/*": None, 9: "int8"}).save("b.tflite")
    assert Path("a.tflite").read_bytes() == Path("b.tflite").read_bytes()
    assert "not saved" in run("quantize net.circle").err


def test_ranges_pass_from_calibrate_to_quantize(run):
    integer = "quantize net.circle int8 --activations int8 --target litert --input-type float32"
    run("calibrate net.circle --data x.npy --method minmax -o r.csv")
    run(f"{integer} --ranges r.csv -o a.tflite")
    run(f"{integer} --data x.npy --calibration minmax -o b.tflite")
    assert Path("a.tflite").read_bytes() == Path("b.tflite").read_bytes()
    assert tl.open("a.tflite").info("conv").dtype == "int8"


def test_dump(run):
    assert "OIHW" in run("dump net.circle conv/weight -o w.npz --layout OIHW").out
    expected = tl.sample()["conv/weight"].transpose("O", "I", "H", "W")
    np.testing.assert_array_equal(tl.read_dump("w.npz"), expected)
    run("dump net.circle -o out --format npy")
    assert len(list(Path("out").glob("*.npy"))) == 11


def test_lint_fails_on_errors_only(run):
    run("lint net.circle")
    b = builders.Builder()
    b.tensors[0] = replace(b.tensors[b.weight("w", 4)], data=MemoryBlob(b"abc"))
    b.model(b.op("RELU", [0], "y", [4])).save("bad.tflite")
    printed = run("lint bad.tflite -o findings.csv", code=1).out
    assert "error" in printed and "'w' (0, 0)" in printed and "fix: " in printed
    assert "error" in pd.read_csv("findings.csv")["severity"].tolist()


def test_compare(run):
    tl.sample().quantize("int8").save("q.circle")
    printed = run("compare net.circle q.circle --data x.npy -o c.parquet --visq visq.json")
    with pytest.warns(tl.TensorlabWarning, match="simulated") as caught:
        expected = tl.compare("net.circle", "q.circle", data="x.npy")
    assert printed.err == f"warning: {caught[0].message}\n"
    assert pd.read_parquet("c.parquet")["sqnr"].equals(expected["sqnr"])
    assert json.loads(Path("visq.json").read_text())


def test_sensitivity(run):
    run("sensitivity net.circle --data x.npy --schemes int8 int4 --metric kl -o s.csv")
    table = pd.read_csv("s.csv")
    assert table["scheme"].nunique() == 2 and (table["kl"] >= 0).all()


def test_a_plan_is_saved_and_applied(run):
    run("sensitivity net.circle --data x.npy -o s.csv")
    run("plan net.circle --data x.npy --sensitivity s.csv --max-bytes 90kB -o plan.json")
    run("quantize net.circle plan.json -o small.circle")
    assert Path("small.circle").stat().st_size <= 90_000


def test_recipes_both_ways(run):
    assert run("recipe net.circle").out == tl.sample().to_recipe()
    builders.cnn().save("cnn.tflite")
    run("recipe cnn.tflite --explicit -o cnn.recipe")
    run("from_recipe cnn.recipe -o again.tflite")
    np.testing.assert_array_equal(tl.open("again.tflite")["fc/weight"], builders.cnn()["fc/weight"])


def test_report(run):
    run("report net.circle -o report.html")
    assert "hidden/weight" in Path("report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("line", "code", "says"),
    [
        ("stast net.circle", 2, "Did you mean 'stats'"),
        ("stats", 2, "model"),
        ("stats net.circle --bye", 2, "--bye"),
        ("--by channel stats net.circle", 2, "comes first"),
        ("recipe net.circle -o net.circle", 1, "name of a model"),
        ("report net.circle -o net.circle", 1, "name of a model"),
        ("dump net.circle", 2, "--output"),
        ("stats absent.circle", 1, "no such file"),
        ("stats x.npy", 1, "x.npy"),
        ("stats net.circle conv/wieght", 1, "conv/weight"),
        ("stats net.circle -o s.txt", 1, ".csv"),
        ("stats net.circle -o absent/s.csv", 1, "no folder"),
        ("quantize net.circle int88", 1, "int88"),
        ("quantize net.circle --override conv", 1, "KEY=SCHEME"),
        ("plan net.circle --data x.npy --max-bytes big", 1, "not a size"),
        ("lab absent.circle", 1, "no such file"),
    ],
)
def test_a_mistake_is_one_line(run, folder, line, code, says):
    before = sorted(folder.iterdir())
    printed = run(line, code)
    assert not printed.out and printed.err.count("\n") == 1 and says in printed.err
    assert sorted(folder.iterdir()) == before


def test_as_a_module_with_a_reader_that_leaves(folder):
    command = [sys.executable, "-m", "tensorlab", "recipe", "net.circle", "--explicit"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "quantize net.circle --output-type int8 --activations none",
            {"output_type": "int8", "activations": None},
        ),
        ("calibrate net.circle --data x.npy --signature s --activations int8", {"signature": "s"}),
        ("sensitivity net.circle --data x.npy --trial-samples 2", {"trial_samples": 2}),
        ("plan net.circle --data x.npy --min-sqnr 30 --signature s", {"min_sqnr": 30.0}),
    ],
)
def test_options_reach_their_method(folder, monkeypatch, line, expected):
    name, *_ = words = line.split()
    bind = inspect.signature(getattr(tl.Model, name)).bind
    monkeypatch.setattr(tl.Model, name, lambda *model, **options: bind(*model, **options))
    given = parse("tensorlab", SHELL_COMMANDS, words, {}).run().arguments
    assert {key: given[key] for key in expected} == expected


def test_the_rarer_options(run):
    tl.sample().quantize("int8").save("q.circle")
    run("dump q.circle conv/weight -o w.npz --no-scales")
    assert tl.read_dump("w.npz").tl.quantization is None
    options = "--kernels simulated --visq v.json --visq-metric TAE"
    assert not run(f"compare net.circle q.circle --data x.npy {options}").err
    assert json.loads(Path("v.json").read_text())["meta"]["metric"] == "TAE"
    run("dump net.circle -o a")
    run("dump q.circle -o b")
    for tolerance, diverges in (("1e-6", True), ("0.5", False)):
        run(f"compare a b --tolerance {tolerance} -o c.parquet")
        assert pd.read_parquet("c.parquet")["diverges"].any() == diverges
    run("recipe net.circle -o net.recipe")
    run("from_recipe net.recipe --seed 3 -o seeded.circle")
    expected = tl.from_recipe(Path("net.recipe"), seed=3)["conv/weight"]
    np.testing.assert_array_equal(tl.open("seeded.circle")["conv/weight"], expected)

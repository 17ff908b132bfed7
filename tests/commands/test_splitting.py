from pathlib import Path

import pytest

import tensorlab as tl
from tensorlab._commands import splitting, values

VARIABLES = {"path": "my models/a.circle", "folder": Path("out"), "bits": 4, "m": object()}
VARIABLES |= {"key": (1, 7), "scheme": tl.Scheme("q4_0"), "zoo": {"a b": [Path("x/net.circle")]}}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('open "my models/a.circle"', ["open", "my models/a.circle"]),
        (r"C:\new\a.circle \\host\c$\x", [r"C:\new\a.circle", r"\\host\c$\x"]),
        (r'"C:\my dir\" next', ["C:\\my dir\\", "next"]),
        ("$path -o $folder/w.ieb", ["my models/a.circle", "-o", "out/w.ieb"]),
        ('int${bits}/block32 {folder}/x "$folder y"', ["int4/block32", "out/x", "out y"]),
        ("conv{1,2} {unknown} '$path' $$path", ["conv{1,2}", "{unknown}", "$path", "$path"]),
        ("$key conv=$scheme --data=$m", ["1:7", "conv=q4_0", "--data=m"]),
        ("""{zoo["a b"][-1].stem}.csv "{zoo['a b'][0].name}" """, ["net.csv", "net.circle"]),
        ("stats $m  # it's a comment", ["stats", "m"]),
        ("a#b '#c' \"bob's\" '' k='a b'", ["a#b", "#c", "bob's", "", "k=a b"]),
    ],
)
def test_split(line, expected):
    assert splitting.split(line, VARIABLES) == expected


def test_the_environment_comes_after_variables(monkeypatch):
    monkeypatch.setenv("MODELS", "/zoo")
    monkeypatch.setenv("bits", "8")
    assert splitting.split("$MODELS/$bits", VARIABLES) == ["/zoo/4"]


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ('open "a b', "never closed"),
        ("$pth", "'path'"),
        ("$m.csv", "spelled out"),
        ("{folder.nmae}", "no value"),
    ],
)
def test_mistakes(line, says):
    with pytest.raises(tl.ArgumentError, match=says):
        splitting.split(line, VARIABLES)


@pytest.mark.parametrize(
    ("word", "size"),
    [("90_000", 90_000), ("1.1MB", 1_100_000), ("64KiB", 65_536), ("92e6", 92_000_000)],
)
def test_sizes(word, size):
    assert values.size(word, {}) == size

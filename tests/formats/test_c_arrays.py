"""Models as C source: ours against a compiler, and other exporters' against the bytes."""

import pickle
import re
import shutil
import subprocess
from dataclasses import replace

import pytest

import tensorlab as tl
from tensorlab._core.graph import Operator
from tensorlab._formats.c_arrays import reader
from tensorlab._runtime import firmware
from tests.builders import Builder, cnn

MAIN = """
#include <stdint.h>
#include <stdio.h>
#include "my-model.h"
#include "my-model.h"
int main(void) {
  fwrite(g_my_model, 1, g_my_model_len, stdout);
  return (uintptr_t)g_my_model % 16 != 0;
}
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def content(tmp_path):
    cnn().extract("image", "conv").save("plain.tflite")
    return (tmp_path / "plain.tflite").read_bytes()


def bytes_in(source):
    return tl.open(source)._graph.source.tobytes()


def listed(content, word="0x%02x", between=", "):
    return between.join(word % byte for byte in content)


@pytest.mark.skipif(not shutil.which("g++"), reason="there is no C++ compiler")
@pytest.mark.parametrize(
    ("suffix", "main"), [("cc", "c"), ("c", "cc"), ("cpp", "cc"), ("h", "c"), ("h", "cc")]
)
def test_it_compiles_to_the_bytes_of_the_file(tmp_path, content, suffix, main):
    tl.open("plain.tflite").save(source := f"my-model.{suffix}")
    (tmp_path / f"main.{main}").write_text(MAIN)
    for name in {source, f"main.{main}"} - {"my-model.h"}:
        standard = "-std=c11" if name.endswith(".c") else "-std=c++11"
        strict = "-Wall", "-Wextra", "-Werror", "-pedantic"
        subprocess.run(["gcc", standard, *strict, "-c", name], check=True)
    subprocess.run(["gcc", *tmp_path.glob("*.o"), "-o", "main"], check=True)
    assert subprocess.run(["./main"], check=True, capture_output=True).stdout == content
    assert bytes_in(source) == content


def test_the_comment_has_the_arena_and_the_resolver_calls(tmp_path):
    cnn().save("model.cc")
    for name in ("model.cc", "model.h"):
        text = (tmp_path / name).read_text()
        calls = ["Conv2D", "DepthwiseConv2D", "FullyConnected", "Reshape"]
        assert re.findall(r"resolver\.Add(\w+)\(\);", text) == calls
        assert "MicroMutableOpResolver<4>" in text
        assert int(re.search(r"kTensorArenaSize = (\d+) \+", text)[1]) > 2 * 2048


def test_a_models_text_stays_in_the_comment(tmp_path):
    b = Builder()
    y = b.op("GELU", [b.input("x", (1,))], "y", (1,))
    b.operators.append(Operator("CUSTOM", (y,), (y,), custom_code="x\n#error */ \\"))
    b.model(y).save("model.h")
    text = (tmp_path / "model.h").read_text()
    assert "no kernel for GELU." in text and "AddGelu" not in text
    assert "#error" not in text and "\\" not in text


def test_the_format_is_the_targets_unless_the_name_says_otherwise():
    for name, format in (("a.cc", "circle"), ("a.tflite.cc", "tflite")):
        cnn("circle").save(name)
        assert pickle.loads(pickle.dumps(tl.open(name))).format == format


def test_weights_go_inside_the_flatbuffer():
    tl.Model(replace(cnn()._graph, outside_buffers=True)).save("model.cc")
    assert not tl.open("model.cc")._graph.outside_buffers


def test_a_header_of_somebody_elses_is_not_replaced(tmp_path):
    (header := tmp_path / "model.h").write_text("void setup(void);")
    with pytest.raises(tl.FileError, match="which tensorlab did not write"):
        cnn().save("model.cc")
    assert [*tmp_path.iterdir()] == [header] and header.read_text() == "void setup(void);"


EXPORTERS = {
    "xxd": lambda c: f"unsigned char m[] = {{\n {listed(c)}\n}};\nunsigned int m_len = {len(c)};",
    "xxd from a pipe": lambda c: f"  {listed(c)}\n",
    "one line": lambda c: f"alignas(16) const unsigned char g[] = {{{listed(c, '%#x', ',')},}};",
    "attributes": lambda c: f"const uint8_t m[{len(c)}] __attribute__((aligned(8))) PROGMEM =\n"
    f"{{ {listed(c, '0X%02XU')} }};",
    "signed": lambda c: f"signed char m[] {{{listed(memoryview(c).cast('b'), '%d')}}};",
    "casts": lambda c: f"char const m[] = {{{listed(c, '(char) 0%o')}}};",
    "std::array": lambda c: f"constexpr std::array<uint8_t, {len(c)}> m = {{{{{listed(c)}}}}};",
    "strings": lambda c: 'const char m[] =\n"%s"\n"%s";'  # noqa: UP031
    % (listed(c[:9], "\\x%02x", ""), listed(c[9:], "\\%03o", "")),
    "comments": lambda c: "/* char old[] = {1}; */ // it's {\n"
    f"uint8_t m[] = {{ // }}\n{listed(c, between=', /* }, */ ')}}};",
    "other arrays": lambda c: 'const char* labels[] = {"a//", "}"}; float mean[] = {0.5};\n'
    f'const char name[] = "net"; unsigned char m[] = {{{listed(c)}}};',
    "CR": lambda c: f"// a model\rchar m[] = {{\r{listed(c)}\r}};\r",
    "Windows": lambda c: f"\ufeff// \xe9\r\nunsigned char m[] = {{\r\n{listed(c)}\r\n}};\r\n",
}  # fmt: skip


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("exporter", EXPORTERS)
def test_what_exporters_write_is_read(tmp_path, content, exporter, monkeypatch):
    monkeypatch.setattr(reader, "_PIECE", 100)
    (tmp_path / "model.cc").write_bytes(text := EXPORTERS[exporter](content).encode())
    assert bytes_in("model.cc") == bytes_in(text) == content


@pytest.mark.skipif(not shutil.which("xxd"), reason="xxd is not installed")
def test_the_real_xxd(content):
    subprocess.run(["xxd", "-i", "plain.tflite", "plain.inc"], check=True)
    assert bytes_in("plain.inc") == content


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("int main() { return 0; }", "has no array of bytes"),
        ("extern const unsigned char m[];", "only declares one"),
        ("char a[] = {BYTES}; char b[] = {BYTES};", r"several arrays of bytes \(a, b\)"),
        ("char a[] = {BYTES", "truncated: a has no closing brace"),
        ("char a[] = {1, 2, 3};", "3 bytes of a in model.cc are not a circle or TFLite model"),
        ("/* \n */ char a[] = {BYTES,\n256};", "line 3: '256' is not a byte"),
        ("char a[] = {BYTES 0x00};", "line 1: '0x.. 0x00' is not a byte"),
        ("char a[] = {\n#include <x>\n};", "line 2: '#include <x>'"),
        ("c\0h\0a\0r\0", "save it as UTF-8"),
    ],
)
def test_other_source_gets_a_clear_error(tmp_path, content, text, message):
    (tmp_path / "model.cc").write_text(text.replace("BYTES", listed(content)))
    with pytest.raises(tl.FormatError, match=message):
        tl.open("model.cc")


def test_a_length_that_disagrees_is_a_warning(content):
    with pytest.warns(tl.TensorlabWarning, match=f"as 7, but has {len(content)} bytes"):
        tl.open(f"char m[] = {{{listed(content)}}}; int m_len = 7;".encode())


def test_the_limits(monkeypatch):
    cnn().save("model.cc")
    monkeypatch.setattr(reader, "MAX_SOURCE_BYTES", 1000)
    monkeypatch.setattr(firmware, "MAX_ARRAY_BYTES", 1000)
    with pytest.raises(tl.FormatError, match="over the limit"):
        tl.open("model.cc")
    with pytest.raises(tl.UnsupportedError, match="over the limit"):
        cnn().save("model.cc")

import zipfile

import pytest

import tensorlab as tl
from tensorlab._formats import tflite_metadata
from tests import corpus
from tests.builders import cnn
from tests.metadata import metadata, packed

FILES = {"labels_fr.txt": b"chat\nchien\n", "names.txt": b"\xef\xbb\xbfcat\r\n\r\ndog\r\n\r\n"}


def test_the_metadata_picks_the_label_file_and_shows_in_the_summary(tmp_path):
    m = tl.open(packed(cnn(), FILES, metadata("<b>Pets", (1, 2, 3), (4,))))
    assert (m.files, m.labels) == (FILES, ["cat", "", "dog"])
    for words in ("<b>Pets", "mean=(1, 2, 3), std=4", "names.txt", "3 labels"):
        assert words in repr(m)
    assert "&lt;b&gt;Pets" in m._repr_html_()
    m.quantize("int8").save(tmp_path / "q.tflite")
    assert tl.open(tmp_path / "q.tflite").labels == m.labels


def test_without_metadata_a_file_is_told_by_its_name():
    assert tl.open(packed(cnn(), FILES)).labels == ["chat", "chien"]
    assert tl.open(packed(cnn(), {"vocab.txt": b"a\n"})).labels is None


def test_damage_is_named_and_hides_nothing_else():
    m = tl.open(packed(cnn(), FILES, metadata()[:40]))
    assert m.files == FILES
    assert "metadata of" in repr(m) and "names.txt" in repr(m)
    with pytest.raises(tl.FormatError, match="metadata"):
        _ = m.labels
    with pytest.raises(tl.FormatError, match="CRC"):
        _ = tl.open(packed(cnn(), FILES).replace(b"chien", b"chier")).files


def test_files_past_the_limit_are_not_unpacked(monkeypatch):
    monkeypatch.setattr(tflite_metadata, "MAX_PACKED_BYTES", 5000)
    m = tl.open(packed(cnn(), {"big": bytes(5001)}, compression=zipfile.ZIP_DEFLATED))
    with pytest.raises(tl.FormatError, match="unpack to over 5,000"):
        _ = m.files


@pytest.mark.parametrize("path", corpus.files("public/tflite/mobilenet_v1_uint8.tflite"))
def test_a_file_from_tflites_own_tools(path):
    m = tl.open(path)
    assert m.files == {"imagenet_labels.txt": zipfile.ZipFile(path).read("imagenet_labels.txt")}
    assert (len(m.labels), m.labels[0]) == (1001, "background")
    assert "mean=127.5, std=127.5" in repr(m)

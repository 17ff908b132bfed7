import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tensorlab as tl
from tensorlab._runtime.samples import samples
from tests.builders import Builder, cnn
from tests.metadata import metadata, packed

pytestmark = pytest.mark.filterwarnings("error::tensorlab.TensorlabWarning")
PIXELS = np.random.default_rng(0).integers(0, 256, (8, 8, 3), dtype=np.uint8)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, pixels=PIXELS, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(name, **options)
    return name


def taking(*shape, dtype="float32", **fields):
    b = Builder()
    return b.model(b.op("ABS", [b.input("x", shape, dtype, **fields)], "y", shape, dtype))


def read(model, data):
    return np.array([sample[0] for sample in samples(model._graph, data)])


def pixels_of(name, shape=(1, 8, 8, 3), **options):
    return read(taking(*shape), tl.images(name, mean=0, std=1, **options))[0]


def test_a_list_of_file_names_is_data():
    model = taking(1, 8, 8, 3, dtype="uint8")
    np.testing.assert_array_equal(read(model, [save("a.png")])[0, 0], PIXELS)
    with pytest.raises(TypeError, match=r"tl\.images"):
        cnn().run("a.png")


def test_scaling_order_and_layout():
    photos = tl.images(save("a.png"), mean=(1, 2, 3), std=2, bgr=True)
    wanted = (PIXELS[..., ::-1] - np.float32([1, 2, 3])) / 2
    np.testing.assert_array_equal(read(taking(1, 8, 8, 3), photos)[0, 0], wanted)
    np.testing.assert_array_equal(read(taking(1, 3, 8, 8), photos)[0, 0], wanted.transpose(2, 0, 1))
    np.testing.assert_array_equal(read(taking(3, 8, 8), photos)[0], wanted.transpose(2, 0, 1))
    np.testing.assert_array_equal(read(taking(1, 8, 8, 3, dtype="uint8"), "a.png")[0, 0], PIXELS)
    for shape in [(1, 8, 8, 1), (1, 8, 8), (1, 1, 8, 8)]:
        grey = pixels_of("a.png", shape)
        assert grey.shape == shape
        np.testing.assert_allclose(grey.reshape(8, 8), PIXELS @ [0.299, 0.587, 0.114], atol=0.6)


def test_the_three_ways_to_resize():
    wide = np.concatenate([PIXELS * 0, PIXELS, PIXELS * 0], 1)
    np.testing.assert_array_equal(pixels_of(save("a.png", wide))[0], PIXELS)
    padded = pixels_of(save("b.png", PIXELS[:4]), resize="pad")[0]
    np.testing.assert_array_equal(padded, np.pad(PIXELS[:4], [(2, 2), (0, 0), (0, 0)]))
    scaled = Image.fromarray(wide).resize((12, 4), Image.BILINEAR)
    np.testing.assert_array_equal(pixels_of("a.png", (1, 4, 12, 3), resize="stretch")[0], scaled)
    np.testing.assert_allclose(
        pixels_of("a.png", (1, 4, 4, 3))[0], np.array(scaled)[:, 4:8], atol=1
    )


def test_an_open_size_is_the_photos_or_the_one_asked_for():
    m = taking(1, 1, 1, 3, shape_signature=(-1, -1, -1, 3))
    assert read(m, tl.images(save("a.png"), std=1)).shape == (1, 1, 8, 8, 3)
    assert read(m, tl.images("a.png", std=1, size=(4, 6))).shape == (1, 1, 4, 6, 3)


def test_photos_as_people_have_them():
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in [
        save("turned.PNG", np.rot90(PIXELS), exif=exif),
        save("cmyk.tif", Image.fromarray(PIXELS).convert("CMYK")),
        save("alpha.png", Image.fromarray(PIXELS).convert("RGBA")),
        save("palette.png", Image.fromarray(PIXELS).quantize(256), transparency=bytes([255] * 8)),
    ]:
        np.testing.assert_array_equal(pixels_of(name)[0], PIXELS, name)
    grey = PIXELS[..., :1]
    for name in [save("deep.png", grey[..., 0] * np.uint16(257)), save("grey.bmp", grey[..., 0])]:
        np.testing.assert_array_equal(pixels_of(name)[0], grey.repeat(3, 2), name)


def test_stray_files_are_passed_over_and_a_broken_photo_is_named(tmp_path):
    for name in ("p/10.JPG", "p/2.jpeg", "p/.ipynb_checkpoints/2.png"):
        save(name)
    for name in ("._2.jpeg", "Thumbs.db", "notes.txt"):
        (tmp_path / "p" / name).write_bytes(b"\0")
    assert tl.images("p").names == tl.images("p/*").names == ["2.jpeg", "10.JPG"]
    assert tl.images(["p/10.JPG", "p/2.jpeg"]).names == ["10.JPG", "2.jpeg"]
    for content in (b"", (tmp_path / "p/2.jpeg").read_bytes()[:-60]):
        (tmp_path / "p/3.jpg").write_bytes(content)
        with pytest.raises(tl.FormatError, match=r"3\.jpg"):
            pixels_of("p")


def test_labels_from_class_folders_survive_a_slice():
    for name in ("dog/1.png", "cat/1.png", "cat/2.png"):
        save(f"pets/{name}")
    photos = tl.images("pets")
    assert (photos.labels, photos.classes) == ([0, 0, 1], ["cat", "dog"])
    assert (photos[2:].names, photos[2:].labels, len(photos[::2])) == (["dog/1.png"], [1], 2)
    assert tl.images("pets", labels=[5, 6, 7]).labels == [5, 6, 7]
    assert tl.images("pets", labels=False).labels is None


@pytest.mark.parametrize(
    "text",
    [
        "file,label\na.png,3\nb c.png,7\n",
        "\ufeffFile;Label\r\nB C.PNG;7,0\r\nA.png;3\r\n;\r\n",
        "a.png\t3\nb c.png\t7",
        "a.png 3\nb c.png 7\n",
        "My photos\n\nid, class, size, image\n0, 3, 50, a\n1, 7, 60, C:\\p\\b c.png\n2,1,9,z.png\n",
    ],
)
def test_label_files_as_people_save_them(text, tmp_path):
    save("p/a.png"), save("p/b c.png")
    (tmp_path / "p/Labels.CSV").write_bytes(text.encode())
    assert tl.images("p").labels == [3, 7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\na.png,3\n", "no row for 'b.png'"),
        ("file,label\na.png,3\nb.png,\n", "line 3: 'b.png' has no label"),
        ("a.png,3\nb.png,1\na.png,4\n", "line 3: 'a.png' has two labels"),
        ("a.png,3,4\nb.png,1,2\n", "title it 'label'"),
        ("a.png,3\nb.png,1.5\n", "line 2: '1.5'"),
        ("x.png,3\n", "names none"),
    ],
)
def test_a_faulty_label_file_is_named_where_labels_are_wanted(text, message, tmp_path):
    save("p/a.png"), save("p/b.png")
    (tmp_path / "p/labels.csv").write_text(text)
    with pytest.raises(tl.FormatError, match=message):
        tl.images("p")
    assert len(read(taking(1, 8, 8, 3, dtype="uint8"), "p")) == 2


def test_scaling_comes_from_the_metadata_or_is_asked_for():
    save("p/a.png")
    described = tl.open(packed(cnn(), {}, metadata(mean=(1, 2, 3), std=(4,))))
    with pytest.warns(tl.TensorlabWarning, match="from the metadata"):
        np.testing.assert_allclose(read(described, "p")[0, 0], (PIXELS - np.r_[1, 2, 3]) / 4)
    with pytest.raises(tl.ArgumentError, match=r"mean=127\.5, std=127\.5 for -1 to 1"):
        cnn().calibrate("p")
    with pytest.warns(tl.TensorlabWarning, match="multiply both by 255"):
        tl.images("p", mean=0.5, std=0.25)


@pytest.mark.parametrize(
    ("mean", "std", "activations", "is_told"),
    [
        (0, 255, "int8", 1),
        (127.5, 127.5, "int8", 1),
        (0, 1, "int8", 1),
        (0, 255, "int16", 0),
        (9, 70, "int8", 0),
    ],
)
def test_a_usual_input_range_tells_the_scaling(mean, std, activations, is_told):
    photos = tl.images(save("p/a.png"), mean=mean, std=std)
    q = cnn().quantize(activations=activations, data=photos, check=False)
    if not is_told:
        with pytest.raises(tl.ArgumentError, match="give mean and std"):
            read(q, "p")
        return
    with pytest.warns(tl.TensorlabWarning, match="from the range of the input"):
        assert tl.evaluate([cnn(), q], "p").sqnr[1] == tl.evaluate([cnn(), q], photos).sqnr[1]


def test_memory_does_not_grow_with_the_folder():
    m, photos = taking(1, 128, 128, 3), tl.images([save("a.png")] * 400, std=1)
    next(samples(m._graph, photos))
    tracemalloc.start()
    count = sum(1 for _ in samples(m._graph, photos))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 400 and peak < 100 * m.inputs[0].nbytes

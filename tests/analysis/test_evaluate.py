from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from flatbuffers import flexbuffers
from PIL import Image

import tensorlab as tl
from tensorlab._analysis.evaluate import intervals
from tensorlab._commands.shell import main
from tensorlab._core.editing import operator
from tensorlab._core.graph import Operator, Tensor
from tests.builders import Builder
from tests.metadata import packed
from tests.stateful import FRAMES

pytestmark = pytest.mark.filterwarnings("error::tensorlab.TensorlabWarning")
X, Y = (part[:60] for part in tl.sample_data())


@pytest.fixture(scope="module")
def pair():
    m = tl.sample()
    models = {"float": m, "small": m.quantize("int2")}
    return models, *(
        each.with_batch(60).run(X).outputs[0].values.astype(float) for each in models.values()
    )


def test_the_figures_are_numpys(pair, tmp_path):
    models, a, b = pair
    row = tl.evaluate(models, X, labels=Y).set_index("model").loc["small"]
    assert row.sqnr == pytest.approx(10 * np.log10((a**2).sum() / ((a - b) ** 2).sum()), abs=1e-3)
    cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    assert row.cosine == pytest.approx(cosines.mean(), abs=1e-5)
    assert row.cosine_high - row.cosine == pytest.approx(
        2.001 * cosines.std(ddof=1) / 60**0.5, 0.01
    )
    assert (row.agreement, row.accuracy) == (
        (a.argmax(1) == b.argmax(1)).mean(),
        (b.argmax(1) == Y).mean(),
    )
    assert "below float, more than noise" in row.note
    q = tl.sample().quantize("int8")
    q.save(tmp_path / "q.circle")
    assert (
        tl.evaluate([q, tmp_path / "q.circle"], X[:1]).nbytes.tolist()
        == [(tmp_path / "q.circle").stat().st_size] * 2
    )


def test_by_sample_shows_the_flips(pair):
    models, a, b = pair
    table = tl.evaluate(models, iter(X), labels=np.eye(10)[Y], by="sample")
    assert table.columns.tolist() == ["model", "sample", "label", "prediction", "flipped", "sqnr"]
    small = table.query("model == 'small'")
    assert (small.prediction.tolist(), small.label.tolist()) == (b.argmax(1).tolist(), Y.tolist())
    assert (
        small.query("flipped")["sample"].tolist()
        == np.flatnonzero(a.argmax(1) != b.argmax(1)).tolist()
    )


def test_metrics_of_the_users_and_an_executor(pair):
    models, a, b = pair

    def worst(reference, output):
        return np.abs(reference - output).max()

    def top3(reference, output, label):
        return label in np.argsort(output[0])[-3:]

    assert tl.evaluate(models, X, metric=worst).worst[1] == pytest.approx(
        np.abs(a - b).max(1).mean()
    )
    with ThreadPoolExecutor(2) as pool:
        table = tl.evaluate(models, X, labels=Y, metric=top3, executor=pool)
    assert table.top3[1] == (np.argsort(b)[:, -3:] == Y[:, None]).any(1).mean()
    assert table.equals(tl.evaluate(models, X, labels=Y, metric=top3))


def test_intervals_agree_with_scipy():
    stats = pytest.importorskip("scipy.stats")
    rng, groups, ones = np.random.default_rng(0), np.arange(40), np.ones(40)
    for _ in range(30):
        before, after = (rng.random((2, 40)) < rng.random((2, 1))).astype(float)
        wanted = stats.binomtest(int(after.sum()), 40).proportion_ci(method="wilson")
        assert intervals.proportion(after, ones, groups)[1:] == pytest.approx(wanted, abs=1e-6)
        won, flips = int((after > before).sum()), int((after != before).sum())
        is_real = flips > 0 and stats.binomtest(won, flips).pvalue < 0.05
        assert intervals.is_real_change(before, after, ones, groups) == is_real
    for count in (2, 3, 4, 10, 200):
        values = rng.normal(size=count)
        low, high = stats.ttest_1samp(values, 0).confidence_interval()
        found = intervals.mean(values, np.arange(count))
        assert found.high - found.low == pytest.approx(high - low, rel=0.02)


def copier(*shape):
    b = Builder()
    return b.model(b.op("ABS", [b.input("x", shape)], "y", shape))


def test_a_background_class_is_seen_in_the_labels():
    labels = np.arange(12) % 4
    scores = np.eye(5, dtype="float32")[labels + 1]
    with pytest.warns(tl.TensorlabWarning, match="class 0 is a background"):
        assert tl.evaluate(copier(1, 5), scores, labels=labels).accuracy[0] == 1
    assert tl.evaluate(copier(1, 5), scores, labels=labels + 1).accuracy[0] == 1


def test_names_go_by_the_models_labels_or_else_sorted():
    scores, names = np.eye(3, dtype="float32")[[2, 1]], ["Big_Cat", "dog"]
    named = tl.open(packed(copier(1, 3), {"labels.txt": "0 bird\n1 dog, hound\n2 big cat\n"}))
    row = tl.evaluate(named, scores, labels=names).iloc[0]
    assert row.accuracy == 1 and "model's label names" in row.note
    with pytest.warns(tl.TensorlabWarning, match=r"sorted order \(Big_Cat=0, dog=1\)"):
        assert tl.evaluate(copier(1, 3), scores, labels=names).accuracy[0] == 0.5


def test_several_outputs_count_the_same():
    def model(first, second):
        b = Builder()
        x = b.input("x", (1, 4))
        gains = {"boxes": 1000 * first, "scores": second}
        return b.model(
            *(
                b.op("MUL", [x, b.add_constant("", np.float32([g]))], n, (1, 4))
                for n, g in gains.items()
            )
        )

    models, data = [model(1, 1), model(1.01, 1.1)], FRAMES[..., :4]
    assert tl.evaluate(models, data, by="output").sqnr[2:].tolist() == pytest.approx(
        [40, 20], abs=0.01
    )
    assert tl.evaluate(models, data).sqnr[1] == pytest.approx(-10 * np.log10(0.0101 / 2), abs=0.01)
    assert tl.evaluate(models, data, output="boxes").sqnr[1] == pytest.approx(40, abs=0.01)


def detector(nudge):
    b = Builder()
    scores = b.op(
        "ADD", [b.input("x", (8,)), b.add_constant("nudge", np.float32(nudge))], "all", (8,)
    )
    best, places = (
        b.add(Tensor(n, b.tensors[i].dtype, (3,)))
        for n, i in [("best", scores), ("places", b.ints("", 0))]
    )
    b.operators.append(operator("TOPK_V2", [scores, b.ints("k", 3)], [best, places]))
    return b.model(
        b.op("GATHER", [b.weight("anchors", 8, 4), places], "boxes", (3, 4)), best, places
    )


def test_ranked_rows_are_matched():
    data = np.float32([[0.9, 0.901, 0.5, 0, 0, 0, 0, 0.1]])
    models = [detector([0] * 8), detector([0.002] + [0] * 7)]
    assert [m.run(data[0])["places"].values.tolist() for m in models] == [[1, 0, 2], [0, 1, 2]]
    table = tl.evaluate(models, data, labels=[1])
    assert table.sqnr[1] > 50 and table.agreement[1] == 1 and "TOPK_V2" in table.note[0]
    assert table.accuracy.tolist() == [1, 0]
    boxes = tl.compare(*models, data).set_index("name_a").loc["boxes"]
    assert boxes.sqnr == np.inf and "matched" in boxes.note
    assert tl.evaluate([models[0], detector([0] * 7 + [0.6])], data).agreement[1] == pytest.approx(
        2 / 3
    )


@pytest.mark.parametrize(
    "judge",
    [
        lambda m, data: tl.evaluate([m, m], data),
        lambda m, data: tl.compare(m, m, data),
        lambda m, data: m.sensitivity(data, ["int8"]),
        lambda m, data: m.plan(data, min_sqnr=40),
    ],
)
def test_nan_in_the_reference_names_the_sample(judge):
    b, data = Builder(), FRAMES[:3].copy()
    y = b.op("FULLY_CONNECTED", [x := b.input("x", (1, 8)), b.weight("w", 4, 8), -1], "y", (1, 4))
    m = b.model(y, b.op("LOG", [x], "z", (1, 8)))
    data[2, 0, 1] = -1
    with pytest.raises(tl.ArgumentError, match=r"sample 2: the output '.' of model holds NaN"):
        judge(m, data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": Y[:4]}, "5 samples, but 4 labels"),
        ({"labels": [1, 2, 10, 3, 4]}, "sample 2 has the label 10"),
        ({"labels": [1, 2.5, 1, 3, 4]}, "sample 1 has the label 2.5"),
        ({"output": "conv"}, "none of those"),
        ({"by": "samples"}, "Did you mean 'sample'"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(tl.ArgumentError, match=message):
        tl.evaluate(tl.sample(), X[:5], **options)


def shell(line):
    return main(line.split())


def test_the_command_takes_photos(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for number, (x, y) in enumerate(zip(X[:12], Y, strict=False)):
        (tmp_path / f"p/{y}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(x[..., 0] * 255)).save(f"p/{y}/{number}.png")
    tl.sample().save("m.circle")
    assert shell("evaluate m.circle --data p --mean 0 --std 255 --resize pad -o t.json") == 0
    assert '"accuracy": 1.0' in (tmp_path / "t.json").read_text()
    assert shell("evaluate m.circle --data p") == 1
    assert "--mean and --std" in capsys.readouterr().err


def test_photos_are_prepared_for_each_model_and_their_labels_may_not_suit(tmp_path):
    def pooling(*shape):
        b = Builder()
        axes = b.ints("axes", [1, 2] if shape[-1] == 3 else [2, 3])
        return b.model(b.op("MEAN", [b.input("x", shape), axes], "y", (1, 3)))

    Image.new("RGB", (20, 30), (10, 200, 30)).save(tmp_path / "a.png")
    models = [pooling(1, 8, 8, 3), pooling(1, 3, 5, 5)]
    table = tl.evaluate(models, tl.images(tmp_path, std=1, labels=[1]))
    assert table.accuracy.tolist() == [1, 1] and table.sqnr[1] > 100
    with pytest.warns(tl.TensorlabWarning, match="no accuracy.*up to 7, and it has 3"):
        assert tl.evaluate(models, tl.images(tmp_path, std=1, labels=[7])).accuracy.isna().all()


def test_the_detection_operators_rows_are_matched():
    def model(nudge):
        b = Builder()
        scores = b.op(
            "ADD", [b.input("x", (1, 3, 3)), b.add_constant("nudge", nudge)], "all", (1, 3, 3)
        )
        anchors = np.float32([[at, at, 0.5, 0.5] for at in (1, 2, 3)])
        operands = (
            b.add_constant("offsets", np.zeros((1, 3, 4), "float32")),
            scores,
            b.add_constant("anchors", anchors),
        )
        ends = [
            b.add(Tensor(name, b.tensors[0].dtype, ()))
            for name in ("boxes", "classes", "scores", "count")
        ]
        options = {"max_detections": 3, "max_classes_per_detection": 1, "num_classes": 2}
        options |= {"nms_score_threshold": 0.0, "nms_iou_threshold": 0.5}
        options |= {f"{axis}_scale": 1.0 for axis in "xyhw"}
        custom = {
            "custom_code": "TFLite_Detection_PostProcess",
            "custom_options": bytes(flexbuffers.Dumps(options)),
        }
        b.operators.append(Operator("CUSTOM", operands, tuple(ends), **custom))
        return b.model(*ends)

    x = np.float32([[[0, 0.9, 0], [0, 0, 0.901], [0, 0.3, 0]]])
    models = [model(np.float32([0, step, 0])) for step in (0, 0.002)]
    assert [m.run(x)["classes"].values.tolist() for m in models] == [[[1, 0, 0]], [[0, 1, 0]]]
    table = tl.evaluate(models, [x])
    assert table.sqnr[1] > 50 and table.agreement[1] == 1 and "matched" in table.note[0]

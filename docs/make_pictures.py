"""Make the pictures in docs/images, by driving the inspector in real JupyterLab.

    python docs/make_pictures.py

Needs the `test` extra and Chromium. The pictures use the fonts Inter and JetBrains Mono where
those are installed.
"""

import io
import sys
import tempfile
from pathlib import Path

from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.browser import harness

IMAGES = Path(__file__).parent / "images"
WIDTH, SCALE = 1000, 1.5

OPENING = """import numpy as np, tensorlab as tl
m, (inputs, _) = tl.sample(), tl.sample_data()
"""


def save(app, name, *, above=None):
    """The whole inspector, or its part above a selector, in 256 colors to keep the file small."""
    app.settle().page.mouse.move(0, 0)
    app.page.evaluate("document.activeElement.blur()")
    image = Image.open(io.BytesIO(app.root.screenshot())).convert("RGB")
    if above:
        height = app.find(above).bounding_box()["y"] - app.root.bounding_box()["y"] + 1
        image = image.crop((0, 0, image.width, round(height * SCALE)))
    image.quantize(256, Image.Quantize.MEDIANCUT, kmeans=2, dither=Image.Dither.NONE).save(
        IMAGES / f"{name}.png", optimize=True
    )


def quantizing(notebook):
    app = notebook.show(OPENING + "ui = m.inspect(); ui.scheme = 'int4'; ui")
    save(app, "inspector")
    save(app.tab("Graph", "graph"), "graph", above=".tl-about")


def finding_the_layer(notebook):
    app = notebook.show(
        OPENING + "worse = m.quantize('int8', overrides={'pointwise/weight': 'int4/tensor'})\n"
        "ui = worse.inspect(data=inputs[:32], reference=m); ui.selected = 'pointwise'; ui"
    )
    app.tab("Compare", "drift").press("Compare")
    app.find(".tl-drift svg").wait_for()
    app.settle()
    with app.redrawing("heading"):  # selecting also clears the remark on simulated kernels
        notebook.execute("ui.selected = 'pointwise'")
    save(app, "compare", above=".tl-halves")


def planning(notebook):
    app = notebook.show(OPENING + "ui = m.inspect(data=inputs[:32]); ui")
    app.tab("Plan", "frontier").press("Measure")
    chart = app.find(".tl-frontier .tl-chart")
    with app.redrawing("frontier"):
        chart.click(position={"x": 0.44 * WIDTH, "y": 100})
    app.press("Apply plan")
    app.find(".tl-title b").wait_for()
    save(app, "plan", above=".tl-about")


def the_main_path(notebook):
    app = notebook.show(
        "m, (inputs, labels) = tl.sample('uneven'), tl.sample_data()\n"
        "m.save('float.tflite'); np.save('digits.npy', inputs)\n"
        "m.quantize(activations='int8', data=inputs[:160]).save('int8.tflite')\n"
        "q = tl.open('int8.tflite')\n"
        "ui = q.inspect(data='digits.npy', reference='float.tflite', labels=labels); ui"
    )
    app.tab("Evaluate", "scores").press("Evaluate")
    app.find(".tl-verdict").wait_for()
    save(app, "evaluate", above=".tl-about")
    app.tab("Blame", "blame").press("Diagnose")
    app.find(".tl-blame-bars").wait_for()
    save(app, "blame", above=".tl-about")
    app.tab("Optimize", "optimize").press("Optimize")
    app.message("done")
    save(app, "optimize", above=".tl-about")
    app.find(".tl-status-dismiss").click()
    app.tab("Device", "device").choose("target", "TFLite Micro")
    app.find("[data-figure=Arena]").wait_for()
    save(app, "device", above=".tl-about")


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        harness.jupyter(folder) as jupyter,
        jupyter.notebook("pictures", scale=SCALE) as notebook,
    ):
        notebook.set_width(WIDTH)
        quantizing(notebook)
        planning(notebook)
        the_main_path(notebook)
        notebook.set_theme("Dark")
        finding_the_layer(notebook)


if __name__ == "__main__":
    main()

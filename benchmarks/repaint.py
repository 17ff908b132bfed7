"""How long the inspector takes to repaint in real JupyterLab, against an empty widget.

    python benchmarks/repaint.py [MODEL ...]

Each model is measured, and then a synthetic graph of 15,000 tensors. A time runs from the input
event to the first painted frame in which every view that it affects has its answer from the
kernel. For a large tensor that answer is the labelled sample; the exact one follows when idle.
The graph pans without the kernel, and is timed to its next painted frame.
Needs the `test` extra and Chromium.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.synthetic import write_stack
from tests.browser import harness

REPEATS = 21
TARGET_RATIO, TARGET_BYTES = 4, 2_000_000

EMPTY_WIDGET = '''
import anywidget
class Empty(anywidget.AnyWidget):
    _esm = """export default { render({ model, el }) {
        el.innerHTML = "<button class='tl-empty' data-rev='0'>0</button>";
        el.firstChild.onclick = () => model.send({});
        model.on("msg:custom", () => (el.firstChild.textContent = ++el.firstChild.dataset.rev));
    } }"""
empty = Empty()
empty.on_msg(lambda widget, content, buffers: widget.send({}))
display(empty)
'''

TIME_ONE = """async ([selector, key, views]) => {
    const watched = views.map((view) => document.querySelector(`.tl-${view}`));
    const answered = watched.map((view) => new Promise((done) => {
        const observer = new MutationObserver(() => (observer.disconnect(), done()));
        observer.observe(view, { attributeFilter: ["data-rev", "data-painted"] });
    }));
    const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    const target = document.querySelector(selector);
    await painted();
    const start = performance.now();
    if (key) target.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    else target.click();
    await Promise.all(answered);
    await painted();
    return performance.now() - start;
}"""

WATCH_SIZES = """() => {
    const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
    window.largestMessage = 0;
    window.watchSize = (_, { msg }) => {
        const bytes = (msg.buffers ?? []).reduce((sum, buffer) => sum + buffer.byteLength, 0);
        largestMessage = Math.max(largestMessage, bytes + JSON.stringify(msg.content).length);
    };
    kernel.anyMessage.connect(watchSize);
}"""
STOP_WATCHING = """() => {
    jupyterapp.shell.currentWidget.sessionContext.session.kernel.anyMessage.disconnect(watchSize);
    return largestMessage;
}"""

PICTURES = ["heatmap", "histogram", "channels"]


def timings(app, repeats):
    """For each action, its times in ms, and those of the empty widget, taken in turn with them."""

    def timed(selector, keys, views):
        own, empty = [], []
        for step in range(repeats):
            own.append(app.page.evaluate(TIME_ONE, [selector, keys[step % len(keys)], views]))
            app.settle()
            empty.append(app.page.evaluate(TIME_ONE, [".tl-empty", None, ["empty"]]))
        return statistics.median(own), statistics.median(empty)

    by_size = ".tl-table-head [data-column=nbytes] button"
    app.tab("Tensors", "table").tab("Values", "heatmap")
    found = {"sort": timed(by_size, [None], ["table"])}
    with app.redrawing("table"):  # the largest tensors come first, and are the ones selected
        app.find(".tl-table-head [data-column=name] button").click()
    with app.redrawing("table"):
        app.find(by_size).click()
    with app.redrawing("heading"):
        app.find(".tl-table-scroller").press("Home")
    found["select"] = timed(".tl-table-scroller", ["ArrowDown"], ["table", "heading", *PICTURES])
    with app.redrawing("heading"):
        app.find(".tl-table-scroller").press("Home")
    with app.redrawing("heatmap"):
        app.find(".tl-heatmap-panes").press("+")
    found["pan the heatmap"] = timed(".tl-heatmap-panes", ["ArrowDown", "ArrowUp"], ["heatmap"])
    app.tab("Quantize", "score")
    keys = ["ArrowLeft", "ArrowRight"]
    found["slider step"] = timed(".tl-bits .noUi-handle", keys, ["score", *PICTURES])
    app.tab("Graph", "graph")
    keys = ["ArrowDown", "ArrowUp"]
    found["pan the graph"] = timed(".tl-graph-stage", keys, ["graph-stage"])
    app.tab("Values", "heatmap").tab("Device", "device")
    chart, keys = ".tl-device .tl-series", ["ArrowRight", "ArrowLeft"]
    found["step in Device"] = timed(chart, keys, ["device", "heading"])
    return found


def measure(notebook, path):
    notebook.page.evaluate(WATCH_SIZES)
    app = notebook.show(
        f"import tensorlab as tl\nui = tl.open({str(path)!r}).inspect()\n{EMPTY_WIDGET}\nui"
    )
    app.tab("Overview", "overview")
    timings(app, 2)  # compiles the loops, and meets every kind of message
    largest = notebook.page.evaluate(STOP_WATCHING)
    print(f"\n{path.name}: largest message {largest / 1e6:.2f} MB (target: {TARGET_BYTES / 1e6:g})")
    for action, (own, empty) in timings(app, REPEATS).items():
        ratio = f"{own / empty:.1f}x the empty widget's {empty:.0f} ms"
        print(f"  {action:<16}{own:5.0f} ms  {ratio} (target: {TARGET_RATIO}x)")
    notebook.execute("ui.close()")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="*", type=Path)
    models = [path.resolve() for path in parser.parse_args().models]
    with (
        tempfile.TemporaryDirectory() as folder,
        harness.jupyter(folder) as jupyter,
        jupyter.notebook("repaint") as notebook,
    ):
        for path in (*models, write_stack(Path(folder, "15000_tensors.circle"), 5000, 64)):
            measure(notebook, path)


if __name__ == "__main__":
    main()

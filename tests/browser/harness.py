"""Real JupyterLab or Notebook 7 in Chromium: for tests, the docs' pictures and a benchmark."""

import ast
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import nbformat

TIMEOUT = 60  # seconds; only a failure or a very busy machine waits this long

_FOLDERS = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR",
            "JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR")  # fmt: skip
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none", "scrollPastEnd": False},
    "docmanager-extension/plugin": {"autosave": False},
}
_SERVER_FLAGS = """--no-browser --allow-root --ip=127.0.0.1 --ServerApp.port_retries=0
    --LabApp.news_url=None --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate
    --LabApp.extension_manager=readonly --LabApp.expose_app_in_browser=True
    --JupyterNotebookApp.expose_app_in_browser=True"""
_BROWSER_FLAGS = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --font-render-hinting=none --disable-lcd-text"""

_KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
_RUN_CELL = """async (source) => {
    const notebook = jupyterapp.shell.currentWidget.content;
    notebook.activeCellIndex = 0;
    notebook.activeCell.model.sharedModel.setSource(source);
    await jupyterapp.commands.execute("notebook:run-cell");
    return notebook.activeCell.model.outputs.toJSON();
}"""
_EXECUTE = f"""async ([code, value]) => {{
    const request = {{ code, silent: true, user_expressions: {{ value }} }};
    return (await {_KERNEL}.requestExecute(request).done).content;
}}"""
_FITS = """(app) => [...app.querySelectorAll("button, select, input")].every((control) =>
    control.getBoundingClientRect().right <= app.getBoundingClientRect().right)"""
_IS_SETTLED = """(app) => app.querySelector(".tl-heatmap")
    && !app.querySelector("[data-kind=job]:not([hidden])")
    && [...app.querySelectorAll(".tl-view")].every((view) => !view.clientWidth
        || (view.dataset.rev > 0 && view.dataset.state !== "draft" && view.ariaBusy !== "true"))"""


def find_browser():
    """The path of a Chromium, the system's or Playwright's own, or None."""
    names = ("chromium", "chromium-browser", "google-chrome", "chrome")
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        own = playwright.chromium.executable_path
    return own if Path(own).exists() else None


@contextmanager
def jupyter(folder):
    """A server with its own settings under `folder`, and a browser."""
    from playwright.sync_api import sync_playwright

    executable = find_browser()
    with lab_server(Path(folder)) as (url, token), sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=executable, args=_BROWSER_FLAGS.split()
        )
        try:
            yield Jupyter(browser, url, token, Path(folder, "root"))
        finally:
            browser.close()


@contextmanager
def lab_server(folder, **variables):
    """JupyterLab, with more environment variables. Gives its address and its token."""
    (folder / "root").mkdir(parents=True, exist_ok=True)
    places = {name: folder / name.lower() for name in _FOLDERS}
    for name, values in _SETTINGS.items():
        file = places["JUPYTERLAB_SETTINGS_DIR"] / f"@jupyterlab/{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables |= {name: str(place) for name, place in places.items()} | {"PATH": path}
    port, token = free_port(), secrets.token_hex(16)
    command = [sys.executable, "-m", "jupyterlab", *_SERVER_FLAGS.split(), f"--port={port}"]
    command += [f"--IdentityProvider.token={token}", f"--ServerApp.root_dir={folder / 'root'}"]
    url = f"http://127.0.0.1:{port}"
    with serving(command, variables, folder, f"{url}/api/status?token={token}"):
        yield url, token


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(command, variables, folder, status_url):
    """Run a server in `folder` for the length of the block, which starts once it answers."""
    log = folder / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            command, env=os.environ | variables, cwd=folder, stdout=output, stderr=output
        )
    try:
        _wait_for(server, status_url, log)
        yield
    finally:
        server.terminate()
        try:
            server.wait(20)
        except subprocess.TimeoutExpired:
            server.kill()


def _wait_for(server, url, log):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + TIMEOUT
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return opener.open(url, timeout=5).close()
        except OSError:
            time.sleep(0.2)
    raise RuntimeError(f"the server did not start:\n{log.read_text()}")


class Jupyter:
    def __init__(self, browser, url, token, root):
        self.browser, self.url, self.token, self.root = browser, url, token, root

    @contextmanager
    def notebook(self, name, *, front="lab", scale=1):
        """A page with a notebook of one cell, in `"lab"` or in `"notebook"`."""
        kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        book = nbformat.v4.new_notebook(metadata={"kernelspec": kernelspec})
        book.cells = [nbformat.v4.new_code_cell()]
        nbformat.write(book, self.root / f"{name}.ipynb")
        size = {"width": 1440, "height": 1400}
        context = self.browser.new_context(viewport=size, device_scale_factor=scale)
        context.set_default_timeout(TIMEOUT * 1000)
        notebook = Notebook(context.new_page(), self)
        place = f"lab/workspaces/{name}/tree" if front == "lab" else "notebooks"
        notebook.page.goto(f"{self.url}/{place}/{name}.ipynb?token={self.token}")
        notebook.page.wait_for_function(f"{_KERNEL}?.connectionStatus === 'connected'")
        notebook.page.wait_for_function("!document.querySelector('#jupyterlab-splash')")
        notebook.execute("pass")
        # Only from here on: on a busy machine Notebook 7 trips over its own settings as it starts.
        notebook.page.on("pageerror", lambda error: notebook.problems.append(error.stack))
        try:
            yield notebook
        finally:
            notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
            context.close()


class Notebook:
    """`problems` gathers page errors and requests to other hosts, which are blocked."""

    def __init__(self, page, jupyter):
        self.page, self.root, self.problems = page, jupyter.root, []
        page.route(
            lambda url: not url.startswith((f"{jupyter.url}/", "blob:", "data:")), self._refuse
        )

    def _refuse(self, route):
        self.problems.append(f"outside request: {route.request.url}")
        route.abort()

    def run(self, source):
        """Make `source` the cell, run it, and return its outputs."""
        outputs = self.page.evaluate(_RUN_CELL, source)
        for output in outputs:
            assert output["output_type"] != "error", "\n".join(output["traceback"])
        return outputs

    def show(self, source):
        """Run a cell that displays an inspector, and wait until that is drawn."""
        self.run(source)
        return self.app(0)

    def app(self, number):
        return App(self.page.locator(".tl-app").nth(number), self).settle()

    def execute(self, code, value="None"):
        """Run code beside the cell, then return `value`, an expression whose repr is a literal."""
        reply = self.page.evaluate(_EXECUTE, [code, f"repr({value})"])
        result = reply["user_expressions"]["value"] if reply["status"] == "ok" else reply
        assert result["status"] == "ok", "\n".join(result["traceback"])
        return ast.literal_eval(ast.literal_eval(result["data"]["text/plain"]))

    def value(self, expression):
        return self.execute("", expression)

    def set_theme(self, name):
        """`"Light"` or `"Dark"`."""
        command = "(theme) => jupyterapp.commands.execute('apputils:change-theme', { theme })"
        self.page.evaluate(command, f"JupyterLab {name}")
        self.page.wait_for_selector(
            f"body[data-jp-theme-name='JupyterLab {name}']", state="attached"
        )
        self.page.wait_for_function("!document.querySelector('#jupyterlab-splash')")

    def set_width(self, pixels):
        self.page.add_style_tag(content=f".tl-app.tl-app {{ width: {pixels}px; }}")


class App:
    """An inspector on the page. A control is found by its `tl-` class, a view by its module."""

    def __init__(self, root, notebook):
        self.root, self.notebook, self.page = root, notebook, notebook.page

    def find(self, selector):
        return self.root.locator(selector).locator("visible=true")

    def view(self, module):
        return self.find(f".tl-view.tl-{module}")

    def settle(self):
        """Wait until no job runs and every visible view has drawn its exact frame."""
        for _ in range(2):  # again, since one answer can lead to the next request
            self.page.wait_for_function(_IS_SETTLED, arg=self.root.element_handle())
            self.page.evaluate(
                "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
            )
        return self

    @contextmanager
    def redrawing(self, module):
        """Wait, after the block, for a view's next frame and all that follows from it."""
        view = self.root.locator(f".tl-view.tl-{module}").first.element_handle()
        before = int(view.get_attribute("data-rev"))
        yield
        self.page.wait_for_function("([view, rev]) => view.dataset.rev > rev", arg=[view, before])
        self.settle()

    def tab(self, name, module):
        """Open a tab of either deck, and wait for the view `module` in it."""
        self.find(".widget-toggle-button").filter(has_text=name).click()
        self.view(module).last.wait_for()
        return self.settle()

    def press(self, name):
        self.root.get_by_role("button", name=name, exact=True).and_(
            self.root.locator(":not(.widget-toggle-button)")
        ).locator("visible=true").click()

    def choose(self, control, label):
        self.find(f".tl-{control} select").select_option(label=label)

    def type(self, control, text):
        field = self.find(f"{control} input")
        field.fill(text)
        field.press("Enter")

    def message(self, kind, text=""):
        """Wait for a message of a kind (`done`, `note`, `warning`, `error`), and return it."""
        words = self.find(f"[data-kind={kind}] .tl-status-words").filter(has_text=text).inner_text()
        self.settle()
        return words

    def fits(self):
        """Whether no control is cut off."""
        return self.root.evaluate(_FITS)

    def figure(self, label):
        return self.find(f"[data-figure='{label}'] b").inner_text()

    def row(self, name):
        return self.find(".tl-table-rows > div").filter(
            has=self.page.get_by_title(name, exact=True)
        )

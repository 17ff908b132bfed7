"""`tensorlab lab`, as a newcomer meets it."""

import os
import re
import signal
import subprocess
import sys

import tensorlab as tl
from tests.browser.harness import TIMEOUT, App, Jupyter, Notebook


def test_the_printed_address_leads_to_a_live_inspector(jupyter, tmp_path):
    tl.sample().save(tmp_path / "my net.circle")
    command = [sys.executable, "-m", "tensorlab", "lab", "my net.circle", "--no-browser"]
    command += ["--port", "0", "--jupyter=--LabApp.extension_manager=readonly"]
    environment = {name: text for name, text in os.environ.items() if "JUPYTER" not in name}
    environment["HOME"] = str(tmp_path)
    with (
        subprocess.Popen(
            command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True
        ) as server,
        jupyter.browser.new_context(viewport={"width": 1440, "height": 1000}) as context,
    ):
        try:
            address = re.compile(r"(http://127\.0\.0\.1:\d+)/\S*token=(\w+)")
            found = next(filter(None, map(address.search, server.stderr)))
            context.set_default_timeout(TIMEOUT * 1000)
            notebook = Notebook(context.new_page(), Jupyter(None, *found.groups(), tmp_path))
            notebook.page.goto(found[0])
            App(notebook.page.locator(".tl-app"), notebook).settle().row("conv/weight").wait_for()
            assert notebook.value("len(ui.model.tensors)") == 19
            notebook.execute("ui.scheme = 'int4'; ui._state.apply()")
            notebook.page.reload()  # unsaved, so the file's first cell would run itself again
            App(notebook.page.locator(".tl-app"), notebook).settle().message("done", "int4")
            assert not notebook.problems
        finally:
            server.send_signal(signal.SIGTERM)
            server.communicate(timeout=TIMEOUT)
    assert server.returncode == 0

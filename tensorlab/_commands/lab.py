"""`tensorlab lab`: JupyterLab, on a notebook that shows a model."""

import itertools
import os
from collections.abc import Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

import tensorlab as tl
from tensorlab._core.errors import require
from tensorlab._formats.files import atomic_write, file_errors

_INTRODUCTION = """\
Follow the numbered tabs, or pick a tensor, try a scheme and press **Apply**. The file is not
changed, and the working copy is `ui.model`.
After a restart of the kernel, run the first cell again with Shift+Enter.\
"""

_NEXT_STEPS = (
    "m.stats()  # a DataFrame, with a row for each constant",
    'small = m.quantize("int8/channel")\ntl.compare(m, small)',
    "print(ui.code)  # what you clicked, as Python",
    "%tl help",
)

_require = partial(require, extra="lab", purpose="tensorlab lab")


def launch(
    model: Path | None = None,
    *,
    port: int | None = None,
    ip: str | None = None,
    no_browser: bool = False,
    jupyter: Sequence[str] = (),
) -> None:
    """Serve the current folder until interrupted."""
    notebook = write_notebook(model, Path.cwd())
    application = _require("jupyterlab.labapp").LabApp
    options = [
        f"--ServerApp.root_dir={notebook.parent}",
        f"--LabApp.default_url=/lab/tree/{quote(notebook.name)}",
        "--LabApp.expose_app_in_browser=True",  # lets the notebook run its first cell
        *([f"--port={port}"] if port is not None else []),
        *([f"--ip={ip}"] if ip else []),
        *(["--no-browser"] if no_browser else []),
        *(["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
    ]
    print(f"Opening {notebook.name} in JupyterLab. Press Ctrl+C twice to stop.", flush=True)
    application.launch_instance([*options, *jupyter])


def write_notebook(model: Path | None, folder: Path) -> Path:
    """Write a trusted starter notebook under a free name, unless the very same is there."""
    nbformat = _require("nbformat")
    notebook = _notebook(nbformat.v4, model)
    text = nbformat.writes(notebook).encode()
    stem = f"tensorlab-{model.stem[:100] if model else 'sample'}"
    for number in itertools.count(1):
        path = folder / (f"{stem}.ipynb" if number == 1 else f"{stem}-{number}.ipynb")
        if _create(path, text):
            break
    # JupyterLab runs the script in an output only if this user has signed the notebook.
    _require("nbformat.sign").NotebookNotary().sign(notebook)
    return path


def _create(path: Path, content: bytes) -> bool:
    """Whether `path` now holds `content`. What is already there is never touched."""
    with file_errors(path):
        if os.path.lexists(path):
            return path.is_file() and path.read_bytes() == content
    with atomic_write(path) as stream:
        stream.write(content)
    return True


def _notebook(v4: Any, path: Path | None) -> Any:
    from IPython.core.formatters import DisplayFormatter

    if path is None:
        model = tl.sample()
        opening = (
            "m = tl.sample()\ninputs, labels = tl.sample_data()\n"
            "ui = m.inspect(data=inputs, labels=labels)"
        )
    else:
        model = tl.open(path)
        opening = f"m = tl.open({str(path)!r})\nui = m.inspect()"
    formatter: Any = DisplayFormatter()
    script = files(__package__).joinpath("run_on_arrival.js").read_text("utf-8")
    outputs = [
        v4.new_output("display_data", {"application/javascript": script, "text/plain": ""}),
        v4.new_output("display_data", formatter.format(model, ["text/html", "text/plain"])[0]),
    ]
    source = f"%load_ext tensorlab\nimport tensorlab as tl\n\n{opening}\nui"
    cells = [
        v4.new_code_cell(source, outputs=outputs),
        v4.new_markdown_cell(_INTRODUCTION),
        *map(v4.new_code_cell, _NEXT_STEPS),
    ]
    for number, cell in enumerate(cells):
        cell.id = f"start-{number}"  # not random, so that an untouched notebook is recognized
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})

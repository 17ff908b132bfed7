"""Run the benchmarks, and print Markdown tables. Linux only, for the memory figures."""

import argparse
import os
import tempfile
from pathlib import Path

import tensorlab as tl
from benchmarks.lowered import save_as_tflite
from benchmarks.measure import Cost, in_new_process
from benchmarks.startup import startup_times
from benchmarks.synthetic import write_stack

_GROWTH = {  # (layers, width), then ten times as much
    "500 MB to 5 GB": ((30, 2048), (300, 2048)),
    "3,000 to 30,000 tensors": ((1000, 64), (10_000, 64)),
}


def _row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    _row(*columns)
    _row(*["---"] * len(columns))


def _shown(cost: Cost) -> str:
    return f"{cost.seconds * 1e3:,.1f} ms, {cost.private_bytes / 2**20:,.0f} MiB"


def _ratio(ours: float, peer: float) -> str:
    return f"{peer / ours:.1f}× faster" if ours < peer else f"{ours / peer:.2f}× its time"


def against_peers(model: Path, scratch: Path, quantizer: str | None) -> None:
    m, lowered = tl.open(model), scratch / "lowered.tflite"
    save_as_tflite(model, lowered)
    largest = m.tensors.query("constant").nlargest(1, "nbytes")["id"].item()

    def compare(
        label: str, case: str, *arguments: object, peer_model: Path = model, peer_case: str = ""
    ) -> None:
        ours = in_new_process(f"ours.{case}", model, *arguments)
        if case != "quantize_and_save":
            peer = in_new_process(f"peers.{peer_case or case}", peer_model, *arguments)
        elif quantizer:
            peer = in_new_process(f"peers.{case}", lowered, *arguments, python=quantizer)
        else:
            return _row(label, _shown(ours), "needs --quantizer", "")
        return _row(label, _shown(ours), _shown(peer), _ratio(ours.seconds, peer.seconds))

    _heading(model.stem, "Work", "tensorlab", "Peer", "Ratio")
    compare("Open and list all tensors", "open_and_list")
    compare("`m.stats()`", "stats")
    compare("`m.stats()`, against only reading", "stats", peer_case="read_file")
    compare("int8 per channel, largest matrix", "quantize_matrix", largest)
    compare("int8 and save", "quantize_and_save", "int8/channel")
    compare("int4/block32/mse and save", "quantize_and_save", "int4/block32/mse")
    compare("`m.lint()`", "lint", peer_case="open_and_list")
    compare("Open and show the summary", "summary", peer_case="open_and_list")
    compare("`m.run`, outputs", "run", "outputs", peer_model=lowered)
    compare("`m.run`, all activations", "run", "all", peer_model=lowered)


def growth(scratch: Path) -> None:
    cases = {
        "Open and list": ["open_and_list"],
        "`m.stats()`": ["stats"],
        "int8 and save": ["quantize_and_save", "int8/channel"],
        "int8 with an override for each weight": ["quantize_with_overrides"],
    }
    _heading("Growth", "Model", "Work", "Before", "After", "Time")
    for title, sizes in _GROWTH.items():
        paths = [write_stack(scratch / f"{at}.circle", *size) for at, size in enumerate(sizes)]
        for label, (case, *arguments) in cases.items():
            small, large = (in_new_process(f"ours.{case}", path, *arguments) for path in paths)
            _row(
                title, label, _shown(small), _shown(large), f"{large.seconds / small.seconds:.1f}×"
            )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="circle files (default: synthetic)")
    parser.add_argument("--quantizer", help="the Python of an environment with ai-edge-quantizer")
    parser.add_argument("--growth", action="store_true", help="also scale up; needs 7 GB of disk")
    arguments = parser.parse_args()
    os.environ["TQDM_DISABLE"] = "1"  # bars would break up the tables
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for model in arguments.models or [write_stack(scratch / "synthetic.circle", 16, 2048)]:
            against_peers(model.absolute(), scratch, arguments.quantizer)
        _heading("Start-up", "Work", "tensorlab", "Importing xarray and ipywidgets", "Ratio")
        for label, ours, peer in startup_times():
            _row(label, f"{ours * 1e3:,.0f} ms", f"{peer * 1e3:,.0f} ms", _ratio(ours, peer))
        if arguments.growth:
            growth(scratch)


if __name__ == "__main__":
    main()

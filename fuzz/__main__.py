"""Fuzz parsers one after another: `python -m fuzz FOLDER [TARGET ...] [--seconds 600]`.

The first input of each kind of fault is kept in FOLDER/TARGET/faults, and fuzzing goes on.
"""

import argparse
import os
import random
import re
import resource
import signal
import subprocess
import sys
import time
import traceback
import warnings
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

CPU_SECONDS = 10
PEAK_BYTES = 1 << 30
ADDRESS_SPACE = 6 << 30

_TOKEN = re.compile(rb"-?[0-9][0-9.e+-]*|[A-Za-z_][\w/]*")
_EDGES = [0, 1, -1, 2, 3, 4, 7, 8, 32, 33, 127, 128, 255, 256, 65535, 1 << 20, 2**31 - 1, -(2**31)]
_NUMBERS = [*_EDGES, 2**32, 2**63, 2**64, 10**30, 0.5, 1e-46, 1e39, "1e999", "NaN", "null", "[]"]


class TooSlow(BaseException):
    """Not an Exception, so that no parser takes it for damage."""


def too_slow(*_):
    raise TooSlow


def mutator(seeds, fall_back):
    """Byte flips alone rarely get past a grammar or leave offsets whole."""
    words = sorted({word for seed in seeds for word in _TOKEN.findall(seed) if word[:1].isalpha()})

    def mutate(data, max_size, seed):
        rng = random.Random(seed)
        if len(data) < 8 or rng.random() < 0.3:
            return fall_back(data, max_size)
        if not data.isascii() and rng.random() < 0.8:
            size = rng.choice([1, 2, 4, 4])
            at = rng.randrange(len(data) // size) * size
            near = int.from_bytes(data[at : at + size], "little") + rng.choice([-4, -1, 1, 4])
            value = rng.choice([near, rng.choice(_EDGES), rng.randrange(210)]) % 256**size
            return data[:at] + value.to_bytes(size, "little") + data[at + size :]
        if not (tokens := list(_TOKEN.finditer(data))):
            return fall_back(data, max_size)
        token = rng.choice(tokens)
        is_word = token[0][:1].isalpha() and rng.random() < 0.8
        new = rng.choice(words) if is_word else str(rng.choice(_NUMBERS)).encode()
        return (data[: token.start()] + new + data[token.end() :])[:max_size]

    return mutate


def kind_of(error):
    """A fault's kind is its type and the function of ours that it came from."""
    frames = traceback.extract_tb(error.__traceback__)
    place = [frame for frame in frames if "tensorlab" in Path(frame.filename).parts] or frames
    return f"{type(error).__name__}-{Path(place[-1].filename).stem}-{place[-1].name}"


def faults_in(target, data):
    """What each step raises on this input, other than a TensorlabError."""
    from tensorlab import TensorlabError

    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    def attempt(step):
        before = peak()
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            try:
                return step()
            except TensorlabError:
                return None
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
                if peak() > max(before, PEAK_BYTES):
                    raise MemoryError(f"the peak rose to {peak():,} bytes")
        except (Exception, TooSlow) as error:
            faults.append(error)

    faults = []
    with TemporaryDirectory() as scratch, chdir(scratch), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", RuntimeWarning)
        signal.signal(signal.SIGPROF, too_slow)
        if (parsed := attempt(lambda: target.parse(data))) is not None:
            for use in target.uses:
                attempt(lambda use=use: use(parsed))
    return faults


def fuzz_here(name, folder, seconds):
    """libFuzzer takes over this process, and ends it."""
    import atheris

    # Layers above the parsers would slow the start, and numba cannot compile traced loops.
    traced = ("tensorlab._core", "tensorlab._formats", "tensorlab._analysis.lint")
    root = Path(find_spec("tensorlab").origin).parent
    modules = [
        ".".join(p.relative_to(root.parent).with_suffix("").parts) for p in root.rglob("*.py")
    ]
    plain = [m.removesuffix(".__init__") for m in modules if not m.startswith(traced)]
    atheris.instrument_imports(include=["tensorlab"], exclude=plain).__enter__()
    from fuzz.targets import TARGETS

    target, corpus, kept = TARGETS[name], folder / "corpus", folder / "faults"
    corpus.mkdir(parents=True, exist_ok=True)
    kept.mkdir(exist_ok=True)
    with TemporaryDirectory() as scratch, chdir(scratch), warnings.catch_warnings(action="ignore"):
        seeds = list(target.seeds())
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)

    def test_one(data):
        for error in faults_in(target, data):
            if not (case := kept / kind_of(error)).exists():
                case.write_bytes(data)
                case.with_suffix(".txt").write_text("".join(traceback.format_exception(error)))

    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    flags = [f"-max_total_time={seconds}", f"-artifact_prefix={kept}/", "-print_final_stats=1"]
    flags += ["-timeout=120", "-rss_limit_mb=0", "-report_slow_units=120"]
    mutate = mutator(seeds, lambda *args: atheris.Mutate(*args))  # it is bound only in Fuzz()
    atheris.Setup([sys.argv[0], str(corpus), *flags], test_one, custom_mutator=mutate)
    atheris.Fuzz()


def supervise(name, folder, seconds):
    """Fuzz in a child, and in another if native code crashes or hangs."""
    (folder / name).mkdir(parents=True, exist_ok=True)
    start, cpu = time.monotonic(), sum(os.times()[2:4])
    with (folder / name / "log").open("a") as log:
        while (left := int(start + seconds - time.monotonic())) > 0:
            command = [sys.executable, "-m", "fuzz", folder, name, f"--seconds={left}", "--child"]
            before = set((folder / name).glob("faults/*"))
            failed = subprocess.run(command, stdout=log, stderr=log).returncode
            if failed and set((folder / name).glob("faults/*")) == before:
                print(f"{name}: stopped early, see {log.name}", flush=True)
                break
    faults = [case.name for case in (folder / name).glob("faults/*") if not case.suffix]
    wall, cpu = time.monotonic() - start, sum(os.times()[2:4]) - cpu
    print(f"{name}: {wall:.0f} s, {cpu:.0f} s of CPU, faults: {faults or 'none'}", flush=True)
    return faults or failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("targets", nargs="*", help="all, by default")
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        fuzz_here(args.targets[0], args.folder / args.targets[0], args.seconds)
    from fuzz.targets import TARGETS  # only now: a child must import it under atheris

    faults = [supervise(name, args.folder, args.seconds) for name in args.targets or TARGETS]
    sys.exit(any(faults))


if __name__ == "__main__":
    main()

"""The options that say how `--data` is read: as photos, and as a stream."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import tensorlab as tl
from tensorlab._commands import values
from tensorlab._commands.command import Argument
from tensorlab._core.errors import ArgumentError


def _numbers(word: str, variables: values.Variables) -> list[float]:
    return [values.number(float)(part, variables) for part in word.strip(",").split(",")]


def _link(word: str, variables: values.Variables) -> tuple[str, str]:
    fed, equals, given = word.partition("=")
    if not (fed and equals and given):
        raise ArgumentError(f"a state is INPUT=OUTPUT, such as state_in=state_out, not {word!r}")
    return fed, given


OPTIONS = (
    Argument("--mean", "of photos, in pixel units: one number or three", _numbers, nargs="+"),
    Argument("--std", "likewise; a sample is (pixel - mean) / std", _numbers, nargs="+"),
    Argument("--resize", "how photos are fitted: crop (default), stretch or pad"),
    Argument("--bgr", "reverse the colours of photos", action="store_const", const=True),
    Argument("--stream", "the samples are one sequence", action="store_const", const=True),
    Argument(
        "--state",
        "an input and the output that feeds it, in a stream; repeatable",
        _link,
        action="append",
        metavar="INPUT=OUTPUT",
    ),
)


def prepared(
    data: Any,
    labels: bool | None,
    stream: bool = False,
    state: Sequence[tuple[str, str]] = (),
    **photos: Any,
) -> Any:
    from tensorlab._runtime.images import Images

    if photos and isinstance(data, Images):
        raise ArgumentError(f"--{next(iter(photos))} is for a folder: give it to tl.images instead")
    if photos:
        photos |= {name: [*chain(*photos[name])] for name in ("mean", "std") if name in photos}
        data = tl.images(data, labels=labels, **photos)
    return tl.stream(data, state=dict(state) or None) if stream or state else data

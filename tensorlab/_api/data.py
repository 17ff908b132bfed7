"""Forms of `data` beyond arrays and files of samples: photos, and streams."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tensorlab._core.keys import KeyLike
from tensorlab._formats.files import PathLike

if TYPE_CHECKING:
    from tensorlab._runtime.images import Images
    from tensorlab._runtime.streams import Stream


def images(
    source: "PathLike | Iterable[PathLike] | Images",
    *,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    resize: str = "crop",
    labels: Any = None,
    bgr: bool = False,
    size: int | tuple[int, int] | None = None,
) -> "Images":
    """Photos to pass as `data`: a folder, a folder of class folders, a glob or a list of paths.

    Photos from an earlier call keep their files and labels, and get the new preprocessing.

    Size, layout and channels come from the model's input; `size` is for one that leaves them open.
    A sample is `(pixel - mean) / std`, with pixels from 0 to 255. Without those two, they come
    from the model's metadata or its quantized input's range, and a warning says which.

    `resize` is `"crop"` (scale the short side, then take the centre), `"stretch"` or `"pad"`.
    `bgr` reverses the colours, before `mean` and `std` apply. Labels come from a `labels.csv`
    beside the photos, or from class folders. Or `labels` is a list, a dict by file name, the path
    of a table, or False for none.

    >>> from PIL import Image
    >>> for number, digit in enumerate(tl.sample_data()[0][:3]):
    ...     Image.fromarray(np.uint8(digit[..., 0] * 255)).save(f"{number}.png")
    >>> photos = tl.images("*.png", mean=0, std=255)
    >>> photos.names
    ['0.png', '1.png', '2.png']
    >>> tl.sample().run(photos[0]).outputs[0].shape
    (1, 10)
    """
    from tensorlab._runtime.images import check_preprocessing, find_images

    return find_images(source, check_preprocessing(mean, std, resize, bgr, size), labels)


def stream(frames: Any, *, state: Mapping[KeyLike, KeyLike] | None = None) -> "Stream":
    """One sequence, to pass as `data`: each model keeps its state from frame to frame.

    `frames` is anything that `data` takes. Variables are carried without being named. `state`
    maps an input to the output that feeds it; it starts at zero, and frames leave it out. A list
    of streams is several sequences, each from a fresh state.

    >>> total = tl.from_recipe('''
    ...     operand { name: "x" type: FLOAT32 shape { dim: 1 } }
    ...     operand { name: "before" type: FLOAT32 shape { dim: 1 } }
    ...     operand { name: "after" type: FLOAT32 shape { dim: 1 } }
    ...     operation { type: "Add" input: ["x", "before"] output: "after" }
    ...     input: ["x", "before"] output: "after"''')
    >>> frames = tl.stream(np.ones((5, 1), "float32"), state={"before": "after"})
    >>> total.calibrate(frames, method="minmax")["max"].tolist()
    [1.0, 4.0, 5.0]
    """
    from tensorlab._runtime.streams import make_stream

    return make_stream(frames, state)

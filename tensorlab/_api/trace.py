"""What a run gives."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import pandas as pd
import xarray as xr

from tensorlab._analysis.stats import stats_frame
from tensorlab._arrays.convert import to_array
from tensorlab._core.data import TensorData
from tensorlab._core.errors import TensorKeyError, TensorlabError
from tensorlab._core.graph import Key
from tensorlab._core.keys import KeyLike, mention, shortest_key
from tensorlab._formats.dumps.write.writer import Destination, write_many
from tensorlab._ops.entry import Entry
from tensorlab._ops.inference import role_of


class Trace:
    """The outputs and kept tensors of one `Model.run`, as DataArrays with layouts and scales.

    Index it with a key or a signature's name. Iterating gives its keys, in the order of execution.

    >>> inputs, labels = tl.sample_data()
    >>> trace = tl.sample().run(inputs[:1], keep=["conv"])
    >>> list(trace), trace["conv"].tl.layout
    (['conv', 'logits'], 'NHWC')
    """

    def __init__(
        self,
        entry: Entry,
        tensors: Mapping[Key, TensorData],
        kernels: str,
        reason: str | None,
        rerun: Callable[[list[Key]], Mapping[Key, TensorData]] | None = None,
    ) -> None:
        self._rerun = rerun
        self._entry = entry
        self._graph = entry.graph
        self._tensors = tensors
        self._kernels = kernels
        self._reason = reason

    @property
    def outputs(self) -> list[xr.DataArray]:
        """The model's outputs, in its order.

        >>> tl.sample().run(tl.sample_data()[0][:1]).outputs[0].shape
        (1, 10)
        """
        return [to_array(self._tensors[key]) for key in self._entry.outputs]

    @property
    def kernels(self) -> str:
        """The kernels that ran: `"optimized"`, `"reference"`, `"simulated"` or `"tflm"`.

        Each array has it in `attrs`, and dumps record it. Printing a trace shows why it is
        simulated, if that was not asked for.

        >>> tl.sample().quantize("int3").run(tl.sample_data()[0][:1]).kernels
        'simulated'
        """
        return self._kernels

    def stats(self, *, by: str | None = None) -> pd.DataFrame:
        """A row for each tensor of the trace, with the columns of `Model.stats`.

        >>> trace = tl.sample().run(tl.sample_data()[0][:1], keep="all")
        >>> trace.stats()["name"].tolist()[:3]
        ['image', 'conv', 'depthwise']
        """
        items = ((key, role_of(self._graph, key), data) for key, data in self._tensors.items())
        return stats_frame(items, by)

    def accumulator(self, key: KeyLike) -> xr.DataArray:
        """The exact integer sums, bias included, that a layer rescales into the tensor `key`.

        The layer is a convolution (plain, depthwise or transposed), a fully connected layer or a
        matrix product. The sums are int32, or int64 for 16-bit inputs, and their scale is the
        input's times the weight's. If the layer's input was not kept, the model is run again.

        >>> inputs, _ = tl.sample_data()
        >>> q = tl.sample().quantize(activations="int8", data=inputs[:8], target="litert")
        >>> sums = q.run(inputs[:1]).accumulator("conv")
        >>> sums.dtype.name, sums.tl.layout, sums.scale.dims
        ('int32', 'NHWC', ('C',))
        """
        from tensorlab._analysis.vectors import accumulator

        return to_array(accumulator(self._entry, self._entry.resolve(key), self._fetch))

    def dump(
        self,
        path: Destination,
        *,
        format: str | None = None,
        layout: str | Sequence[str] | None = None,
        scales: bool = True,
    ) -> pd.DataFrame:
        """Write every tensor of the trace, as `Model.dump` writes constants.

        >>> _ = tl.sample().run(tl.sample_data()[0][:1], kernels="reference").dump("golden/")
        >>> tl.read_dump("golden/", key="logits").attrs["kernels"]
        'reference'
        """
        items = list(self._tensors.items())
        return write_many(items, path, format, layout, scales=scales, graph=self._graph)

    def __getitem__(self, key: KeyLike) -> xr.DataArray:
        found = self._entry.resolve(key)
        if found not in self._tensors:
            raise TensorKeyError(
                f"{mention(self._graph, found)} was not kept: "
                f"run with keep=[{shortest_key(self._graph, found)!r}] or keep='all'"
            )
        return to_array(self._tensors[found])

    def __contains__(self, key: object) -> bool:
        try:
            return self._entry.resolve(key) in self._tensors
        except TensorlabError:
            return False

    def __iter__(self) -> Iterator[KeyLike]:
        return (shortest_key(self._graph, key) for key in self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        count = f"{len(self)} tensor{'' if len(self) == 1 else 's'}"
        return f"<Trace of {self._graph.name}: {count}, {self._how}>"

    def _repr_html_(self) -> str:
        from tensorlab._render.cards import trace_card

        return trace_card(self._graph, self._tensors, self._entry.outputs, self._how).html()

    def _fetch(self, keys: list[Key]) -> Mapping[Key, TensorData]:
        is_kept = all(key in self._tensors for key in keys)
        return self._tensors if is_kept or self._rerun is None else self._rerun(keys)

    @property
    def _how(self) -> str:
        return f"{self._kernels} kernels" + (f", as {self._reason}" if self._reason else "")

    def _ipython_key_completions_(self) -> list[str]:
        return [key for key in self if isinstance(key, str)]

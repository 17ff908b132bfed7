"""Running a model."""

from collections.abc import Iterable
from typing import Self

from tensorlab._api.model.base import ModelBase
from tensorlab._api.trace import Trace
from tensorlab._core.keys import KeyLike
from tensorlab._ops.entry import entry_of


class Running(ModelBase):
    def run(
        self,
        inputs: object,
        *,
        keep: KeyLike | Iterable[KeyLike] | None = None,
        signature: str | None = None,
        kernels: str | None = None,
    ) -> Trace:
        """Run the model once on LiteRT, from a fresh state. Needs the `run` extra.

        `inputs` is an array, or a list or dict of them. Floats are quantized for a quantized
        input, and a DataArray is transposed by name. `keep` adds tensors to the outputs: keys, or
        `"all"` for every activation. `kernels` is `"optimized"`, `"reference"` or `"simulated"`;
        by default they are optimized, unless the model's quantization has to be simulated.

        >>> inputs, labels = tl.sample_data()
        >>> trace = tl.sample().run(inputs[:1], keep="all")
        >>> bool(trace["logits"].values.argmax() == labels[0])
        True
        """
        from tensorlab._runtime.cache import prepared

        kept = entry_of(self._graph, signature).resolve_kept(keep)
        session = prepared(self, self._graph, kept, signature, kernels)
        return Trace(session.entry, session.run(inputs), session.kernels, session.reason)

    def with_batch(self, size: int) -> Self:
        """The same model for `size` samples at a time, with every shape updated.

        Raises, naming the operator, where one would mix samples or has a fixed batch size.

        >>> batched = tl.sample().with_batch(360)
        >>> inputs, labels = tl.sample_data()
        >>> batched.run(inputs).outputs[0].shape
        (360, 10)
        """
        from tensorlab._passes.batching import with_batch

        return self._derive(*with_batch(self._graph, size))

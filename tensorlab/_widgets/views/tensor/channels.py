"""Each channel's range, and the error that quantizing leaves in it."""

from tensorlab._render.channels import channels
from tensorlab._widgets.events import NothingToShowError
from tensorlab._widgets.tensor_state import TensorState
from tensorlab._widgets.views.base import Frame, View


class ChannelsView(View[TensorState]):
    module = "tensor/channels"
    topics = ("subject",)

    def frame(self, exact: bool) -> Frame:
        subject = self.state.subject
        axis = subject.data.channel_axis
        if axis is None:
            raise NothingToShowError("A scalar has no channels.")
        reading, size = subject.reading(exact), subject.data.shape[axis]
        return {
            "draft": reading.is_sample,
            "dim": subject.data.dims[axis],
            "size": size,
            **channels(reading, axis, size, max(self.width - 100, 64) // 2)._asdict(),
        }

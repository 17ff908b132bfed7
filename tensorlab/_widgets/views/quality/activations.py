"""The range of every activation for one sample, in the order of execution."""

import pandas as pd

from tensorlab._widgets.views.base import Frame
from tensorlab._widgets.views.series import Series


class ActivationsView(Series):
    module = "quality/activations"

    def rows(self) -> pd.DataFrame:
        return self.state.evidence.traces().stats

    def frame(self, exact: bool) -> Frame:
        traces = self.state.evidence.traces()
        return {
            "kernels": traces.now.kernels,
            "sample": traces.sample,
            **self.series_frame(traces.stats, "min", "max", "mean", "std"),
        }

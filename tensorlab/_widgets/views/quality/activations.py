"""The range of every activation for one sample, in the order of execution."""

import pandas as pd

from tensorlab._widgets.views.base import Frame
from tensorlab._widgets.views.series import SeriesView


class ActivationsView(SeriesView):
    module = "quality/activations"

    def rows(self) -> pd.DataFrame:
        return self.state.measurements.traces().stats

    def frame(self, exact: bool) -> Frame:
        traces, photos = self.state.measurements.traces(), self.state.sources.photos
        return {
            "kernels": traces.now.kernels,
            "sample": traces.sample,
            "picture": traces.picture,
            "name": photos and photos.found._names[traces.sample],
            **self.series_frame(traces.stats, "min", "max", "mean", "std"),
        }

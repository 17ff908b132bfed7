"""marimo shows anywidgets but no stock ipywidgets, so there one anywidget draws them all."""

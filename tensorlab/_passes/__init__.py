"""The graph editor, and the rewrites made with it. None of them runs a model."""

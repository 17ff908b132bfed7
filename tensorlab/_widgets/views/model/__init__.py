"""Views of the whole model."""

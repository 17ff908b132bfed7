"""Views of the selected tensor."""

"""Views of what running the model has shown."""

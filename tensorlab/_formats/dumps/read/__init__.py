"""Finding the tensors in a dump, and reading them."""

"""Preparing tensors for a dump, and writing them."""

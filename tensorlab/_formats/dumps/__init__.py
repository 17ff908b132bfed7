"""Tensors as files for simulators and other tools, and back.

`containers` has a module for each kind of file, and `catalog` a row. `write` and `read` serve them
all. The other modules hold what the kinds share: descriptions, manifests, folders and payloads.
"""

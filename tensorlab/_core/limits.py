"""The limits on the size and nesting of what is read. `docs/robustness.md` lists them for users.

A few bytes can claim any size, so each claim is checked before memory is spent on it.
"""

_MIB, _GIB = 1 << 20, 1 << 30

# Models
MAX_RANK = 32
MAX_SHAPE_LENGTH = 1024
"""Beyond `MAX_RANK` one tensor is damaged; beyond this, the file is."""
MAX_TENSOR_BYTES = 1 << 40
MAX_DENSE_COUNT = 1 << 30
MAX_STRUCTURE_RATIO = 4
"""Tables can be shared, so a small file could describe a vast graph."""
MAX_OPTION_DEPTH = 32
MAX_CALL_DEPTH = 64
MAX_RESHAPED_CALL_DEPTH = 8
MAX_METADATA_BYTES = 16 * _MIB
MAX_PACKED_BYTES = 256 * _MIB
"""Of the zip behind a model, and of its files together once they are unpacked."""
MAX_RESCALING_BYTES = 64 * _MIB

# C arrays
MAX_ARRAY_BYTES = 64 * _MIB
MAX_SOURCE_BYTES = 8 * MAX_ARRAY_BYTES
MAX_INITIALIZERS = 10_000

# Recipes
MAX_RECIPE_BYTES = 2 * _GIB
MAX_MESSAGE_DEPTH = 16
MAX_EXPLICIT_VALUES = 50_000_000
MAX_FILLER_VALUES = 10**9
MAX_VALUES_IN_ALL = 10**10
MAX_EAGER_VALUES = 10**7
"""Strings and `make_sparse` tensors are built at once, so all of them together get less room."""

# Dumps
MAX_DUMPED_COUNT = 1 << 48
MAX_INFLATED_BYTES = 2 * _GIB
MAX_DESCRIPTION_BYTES = 1 * _GIB
"""It holds the scales of a raw dump as text, which can be one for every few values."""
MAX_HEX_BYTES = 1 * _GIB
MAX_HEX_BYTES_PER_VALUE = 256

# Data, and what people edit
MAX_SAMPLE_BYTES = 1 * _GIB
MAX_TEXT_BYTES = 64 * _MIB
"""Of a table, a plan, a config or a list of files."""
MAX_UNPACKED_TABLE_BYTES = 512 * _MIB
MAX_JSON_DEPTH = 32
MAX_PIPED_BYTES = 4 * _GIB

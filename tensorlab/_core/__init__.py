"""The vocabulary: types, layouts, schemes, graph records, errors."""

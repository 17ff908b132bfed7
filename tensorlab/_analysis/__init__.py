"""Whatever looks at a model and returns a table: statistics, lint, ranges, errors."""

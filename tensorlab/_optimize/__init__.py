"""Whatever runs a model in order to make one: the pipeline behind `quantize` and `plan`."""

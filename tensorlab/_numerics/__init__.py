"""Arithmetic on one tensor: codecs, scale search, GPTQ, FakeQuantize."""

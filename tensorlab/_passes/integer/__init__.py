"""Full-integer quantization. `pipeline.py` lists the passes, in order."""

"""Messages advise in Python's words. Here they name the control that does the same."""

import re

_WORDINGS = {
    r"Pass \.tl\.real\(\) to keep.*": "Choose a scheme that the layer reads",
    r"Quantize the float model(?: again,)? with target='([\w-]+)'": r"Run Optimize for \1",
    r" and activations='(\w+)'": r" with \1 activations",
    r"(?:m\.)?with_shapes\([^)]*\)": "%tl with_shapes",
    r"quantize with target=['\"](\w+)['\"]": r"apply to all weights with the target \1",
    r"(?:pass|with) target=['\"](\w+)['\"]": r"choose the target \1",
    r"pass data= with some real \w+(?:, or else ranges=.*)?": "type a file into Data",
    r"Raise max_bytes, or list smaller schemes": "Raise the budget, or choose smaller schemes",
    r": the result's `changes` say why": "",
    r"(?:, or change the model with_batch\(\d+\)|, or pass format=)": "",
    r", or pass a DataArray with dims of those names": "",
    r", or load it and pass the array": "",
    r": pick one with signature=": "",
    r"\. kernels='simulated' computes what the model says": "",
    r"(?:look at \w+(?: inputs)?) with run\(keep='all'\)": "look under Activations",
    r": m\.replace\(\{key: m\[key\]\}\) does so": ": Apply does so",
    r": use \.tl\.fake_quantize\(2, \.\.\., dtype='bin'\) first": ": choose another layout",
    r": start from the float model": ": type the float model's path into Reference, under Data",
    # The fixes of `diagnose`
    r"Calibrate on data like this(?:, or set the range: quantize\(.*\))?\.": (
        "Calibrate on data like this, as Optimize does."
    ),
    r"what is read: quantize\(.*\)\.": "what is read, as Optimize does.",
    r"quantize again on data like this": "press Optimize, which calibrates on this data",
    r"(ive it 16 bits): quantize\(.*\)\.": r"\1: let Optimize widen layers to int16.",
    r"(eep [\w ]+ in float): quantize\(.*\)\.": r"\1: let Optimize widen layers to float.",
    r"quantize\(\.\.\., overrides=\{.*: '([\w/]+)'\}\)": r"apply \1 to it under Quantize, below",
    r"widened: optimize\(data, allow='(\w+)'\)": r"widened to \1, under Optimize",
    r"optimize\(data\)": "Optimize",
    r"quantize\(\) does that by itself, so quantize the reference again": "Optimize does that",
    r"as quantize\(\) does by default": "as Apply does under Quantize, below",
    r" dequantize\(\) makes one of an integer model\.": "",
    r"\bcompare\(\) lists the tensors": "Compare counts the tensors",
    r"Quantize the reference again": "Press Optimize",
    r"what lint\(\) says of it": "what lint says of it under Device",
    r"without activations='dynamic'": "with float activations",
    # `optimize`, photos and golden vectors
    r"call it on that, with like= this one\..*": "type that into Reference, under Data",
    r"\blike= ": "A drop-in replacement ",
    r"\bmax_bytes(?= is| must)": "the budget",
    r": move it, or pass labels=": ": move it, or type a table into Labels",
    r": pass labels=False": "",
    r": prepare the samples yourself, and pass arrays": ": prepare the samples as a .npy file",
    r"make an integer model with quantize\(.*\)": "make an integer model under Optimize",
}


def for_clicks(message: str) -> str:
    for pattern, wording in _WORDINGS.items():
        message = re.sub(pattern, wording, message)
    return message

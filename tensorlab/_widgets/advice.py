"""Messages advise in Python's words. Here they name the control that does the same."""

import re

_WORDINGS = {
    r"Pass \.tl\.real\(\) to keep.*": "Choose a scheme that the layer reads",
    r"quantize with target=['\"](\w+)['\"]": r"apply to all weights with the target \1",
    r"(?:pass|with) target=['\"](\w+)['\"]": r"choose the target \1",
    r"pass data= with some real \w+(?:, or else ranges=.*)?": "type a file into Data",
    r"Raise max_bytes, or list smaller schemes": "Raise the budget, or list smaller ones in Blame",
    r": the result's `changes` say why": "",
    r"(?:, or change the model with_batch\(\d+\)|, or pass format=)": "",
    r", or pass a DataArray with dims of those names": "",
    r", or load it and pass the array": "",
    r": pick one with signature=": "",
    r"\. kernels='simulated' computes what the model says": "",
    r"(?:look at \w+(?: inputs)?) with run\(keep='all'\)": "look under Activations",
    r": m\.replace\(\{key: m\[key\]\}\) does so": ": Apply does so",
    r": use \.tl\.fake_quantize\(2, \.\.\., dtype='bin'\) first": ": choose another layout",
    r": start from the float model": ": type the float model's path into Reference, under Compare",
}


def for_clicks(message: str) -> str:
    for pattern, wording in _WORDINGS.items():
        message = re.sub(pattern, wording, message)
    return message

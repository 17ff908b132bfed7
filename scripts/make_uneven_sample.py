"""Train the second bundled model, which plain int8 harms.

    pip install autograd scikit-learn
    python scripts/make_uneven_sample.py

It is a small MobileNet for the digits of `make_sample.py`, with the same held-out images. A batch
norm behind a depthwise layer cancels the size of each channel before it, so training never evens
those out. Here they start 300 times apart, on purpose. The float model does not mind, but one int8
scale for a whole tensor leaves the small channels a level or two.
"""

from pathlib import Path

import autograd.numpy as np
from autograd import grad
from autograd.misc.optimizers import adam
from autograd.scipy.special import logsumexp
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tensorlab as tl

FILE = Path(__file__).parent.parent / "tensorlab" / "_api" / "sample" / "uneven.tflite"
HELD_OUT, WHITE = 360, 16
STEPS, BATCH, SPREAD = 500, 64, 300

# Each has a batch norm and a ReLU. Name: operator, filter shape, side of the output.
LAYERS = {
    "stem": ("Conv2D", (16, 3, 3, 1), 6),
    "depthwise1": ("DepthwiseConv2D", (1, 3, 3, 16), 4),
    "pointwise1": ("Conv2D", (32, 1, 1, 16), 4),
    "depthwise2": ("DepthwiseConv2D", (1, 3, 3, 32), 2),
    "pointwise2": ("Conv2D", (32, 1, 1, 32), 2),
}
FEATURES = 2 * 2 * 32


def channels_of(name):
    type, shape, _ = LAYERS[name]
    return shape[0] if type == "Conv2D" else shape[-1]


def convolve(name, x, filter):
    type, (_, height, width, _), side = LAYERS[name]
    taps = [
        (x[:, row : row + side, column : column + side], filter[:, row, column])
        for row in range(height)
        for column in range(width)
    ]
    return sum(np.dot(pixels, w.T) if type == "Conv2D" else pixels * w for pixels, w in taps)


def forward(params, gains, x):
    """The logits, and each layer's factor and bias once its batch norm is folded."""
    folded = {}
    for name in LAYERS:
        filter, gamma, beta = params[name]
        x = convolve(name, x, filter)
        factor = gains[name] * gamma / np.sqrt(np.var(x, (0, 1, 2)) + 1e-9)
        folded[name] = factor, gains[name] * beta - factor * np.mean(x, (0, 1, 2))
        x = np.maximum(factor * x + folded[name][1], 0)
    weight, bias = params["logits"]
    return np.dot(x.reshape(len(x), -1), weight.T) + bias, folded


def train(images, labels):
    """The constants, by name."""
    random = np.random.RandomState(0)
    params = {"logits": [0.1 * random.randn(10, FEATURES), np.zeros(10)]}
    gains = dict.fromkeys(LAYERS, 1.0)
    for name, (_, shape, _) in LAYERS.items():
        count = channels_of(name)
        params[name] = [0.3 * random.randn(*shape), np.ones(count), np.zeros(count)]
        if name in ("stem", "pointwise1"):
            gains[name] = 0.1 * SPREAD ** (random.permutation(count) / (count - 1))

    def loss(params, step):
        batch = random.randint(len(images), size=BATCH)
        logits, _ = forward(params, gains, images[batch] + 0.1 * random.randn(BATCH, 8, 8, 1))
        return np.mean(logsumexp(logits, 1) - logits[np.arange(BATCH), labels[batch]])

    for rate in (1e-2, 1e-3):
        params = adam(grad(loss), params, num_iters=STEPS, step_size=rate)
    constants = dict(zip(("logits/weight", "logits/bias"), params["logits"], strict=True))
    for name, (factor, bias) in forward(params, gains, images)[1].items():
        along = factor.reshape(-1, 1, 1, 1) if LAYERS[name][0] == "Conv2D" else factor
        constants |= {f"{name}/weight": params[name][0] * along, f"{name}/bias": bias}
    return {name: values.astype("float32") for name, values in constants.items()}


def recipe(constants):
    def operand(name, shape, filler=""):
        dims = " ".join(f"dim: {size}" for size in shape)
        return f'operand {{ name: "{name}" type: FLOAT32 shape {{ {dims} }} {filler} }}'

    def layer(name, type, source, shape, options=""):
        inputs = f'input: ["{source}", "{name}/weight", "{name}/bias"]'
        operation = f'operation {{ type: "{type}" {inputs} output: "{name}" {options} }}'
        return [operand(name, shape), operation]

    zeros = 'filler { tag: "constant" arg: "0" }'
    lines = [operand("image", (1, 8, 8, 1))]
    lines += [operand(name, values.shape, zeros) for name, values in constants.items()]
    for source, (name, (type, _, side)) in zip(["image", *LAYERS], LAYERS.items(), strict=False):
        multiplier = "depth_multiplier: 1" * (type != "Conv2D")
        options = f"{type.lower()}_options {{ activation: RELU {multiplier} }}"
        lines += layer(name, type, source, (1, side, side, channels_of(name)), options)
    lines += layer("logits", "FullyConnected", "pointwise2", (1, 10))
    return "\n".join([*lines, 'input: "image" output: "logits"'])


def main():
    digits = load_digits()
    images, test_images, labels, test_labels = train_test_split(
        digits.images[..., None] / WHITE, digits.target,
        test_size=HELD_OUT, random_state=0, stratify=digits.target,
    )  # fmt: skip
    constants = train(images, labels)
    model = tl.from_recipe(recipe(constants), format="tflite").replace(constants)
    model.save(FILE)
    models = {"float": model, "int8": model.quantize(activations="int8", data=images[:200])}
    print(tl.evaluate(models, test_images, labels=test_labels)[["model", "sqnr", "accuracy"]])


if __name__ == "__main__":
    main()

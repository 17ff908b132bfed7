import numpy as np
import pytest

from tensorlab._numerics.regression import CodeRange, Examples, LayerFit


def layer(groups, outputs, width, count, noise, seed=0):
    """A weight, and examples whose correlated inputs arrive scaled, shifted and noisy."""
    rng = np.random.default_rng(seed)
    weight = rng.normal(size=(groups, outputs, width)).astype(np.float32)
    mixing = rng.normal(size=(groups, width, width)) * 0.7 ** np.arange(width).clip(max=12)
    clean = mixing @ rng.normal(size=(groups, width, count))
    inputs = (1 - noise) * clean + noise * (1 + rng.normal(size=clean.shape))
    targets = (weight @ clean).astype(np.float32)
    return weight, Examples(inputs.astype(np.float32), targets, np.ones_like(targets))


def error(weight, examples):
    return (examples.targets - weight @ examples.inputs).var(2).sum()


@pytest.mark.parametrize("shape", [(1, 5, 12), (6, 1, 9)])
def test_with_many_examples_a_refit_is_least_squares(shape):
    weight, examples = layer(*shape, count=4000, noise=0.2)
    centred = (each - each.mean(2, keepdims=True) for each in examples[:2])
    best = np.stack([np.linalg.lstsq(x.T, y.T)[0].T for x, y in zip(*centred, strict=True)])
    fit = LayerFit(examples)
    found = fit.refit(weight)
    assert error(found, examples) < 1.01 * error(best, examples) < 0.8 * error(weight, examples)
    means = (examples.targets - found @ examples.inputs).mean(2).ravel()
    np.testing.assert_allclose(fit.bias(found), means, atol=1e-4)


def test_with_fewer_examples_than_inputs_a_refit_still_holds_on_others():
    weight, examples = layer(1, 8, 60, count=2030, noise=0.05)
    few, rest = (Examples(*(x[..., part] for x in examples)) for part in (np.s_[:30], np.s_[30:]))
    assert error(LayerFit(few).refit(weight), rest) < 1.1 * error(weight, rest)


def test_examples_that_do_not_matter_hardly_count():
    weight, (inputs, targets, importance) = layer(1, 3, 4, count=1000, noise=0)
    targets[..., :100] += 10
    importance[..., :100] = 0
    assert np.abs(LayerFit(Examples(inputs, targets, importance)).bias(weight)).max() < 0.15


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("shape", [(1, 16, 100), (20, 1, 9)])
def test_rounding_beats_the_nearest_codes(shape, per_channel):
    weight, examples = layer(*shape, count=2000, noise=0)
    widest = np.abs(weight).max(2 if per_channel else None, keepdims=True) / 7
    allowed = CodeRange(np.zeros_like(widest), (-7, 7), widest / 2)
    codes, scale = LayerFit(examples).round(weight, allowed)
    assert scale.shape == widest.shape and (scale >= widest / 2).all()
    assert np.abs(codes).max() <= 7 and (codes == codes.round()).all()
    assert error(codes * scale, examples) < 0.6 * error(np.rint(weight / widest) * widest, examples)


def test_inputs_that_never_move_leave_the_weight_alone():
    weight, (inputs, targets, importance) = layer(2, 3, 4, count=9, noise=0)
    fit = LayerFit(Examples(inputs * 0, targets * 0 + 2, importance * 0))
    np.testing.assert_array_equal(fit.refit(weight), weight)
    np.testing.assert_allclose(fit.bias(weight), 2, rtol=1e-5)

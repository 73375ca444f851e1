"""Properties of the VITS networks that hold for any weights."""

import dataclasses
import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import dalsegno as ds
from dalsegno.ops import length_mask
from dalsegno.recipes.vits.config import VitsConfig
from dalsegno.recipes.vits.networks import alignment, spline
from dalsegno.recipes.vits.networks.synthesizer import TRAINING_ONLY, Scales, Synthesizer
from dalsegno.recipes.vits.speakers import change_speakers
from dalsegno.recipes.vits.weight_norm import add_weight_norm, fold_weight_norm, redraw_zero_directions

SIZES = dataclasses.replace(VitsConfig(recipe="vits", preset="tiny").model, flow_layers=2)
NOISELESS = Scales(0.0, 1.0, 0.0)
IDS, LENGTHS = torch.tensor([[1, 9, 4, 17, 30, 8, 2]]), torch.tensor([7])


def build(speakers=1):
    """No weight is left at zero, where a flow would be the identity."""
    torch.manual_seed(speakers)
    model = Synthesizer(dataclasses.replace(SIZES, speakers=speakers)).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    return model


def score_of(scores, durations):
    tokens = torch.arange(len(durations)).repeat_interleave(torch.as_tensor(durations))
    return scores[torch.arange(len(tokens)), tokens].sum().item()


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 5)), min_size=1, max_size=3), st.integers(0, 999))
def test_the_alignment_search_finds_the_best_of_all_paths(shapes, seed):
    tokens, spare = torch.tensor(shapes).T
    frames = tokens + spare
    size = (len(shapes), frames.max(), tokens.max())
    scores = torch.randint(-9, 9, size, generator=torch.Generator().manual_seed(seed)).float()  # Many paths tie.
    for row, found in enumerate(alignment.search_durations(scores, frames, tokens)):
        length, count = int(frames[row]), int(tokens[row])
        assert found[:count].min() >= 1 and found[:count].sum() == found.sum() == length
        paths = [
            torch.tensor([0, *cuts, length]).diff() for cuts in itertools.combinations(range(1, length), count - 1)
        ]
        assert score_of(scores[row], found) == max(score_of(scores[row], each) for each in paths)


def test_more_tokens_than_frames_are_refused():
    with pytest.raises(ds.DataError, match="fewer frames"):
        alignment.search_durations(torch.zeros(1, 2, 3), torch.tensor([2]), torch.tensor([3]))


def test_the_alignment_scores_are_gaussian_log_densities():
    torch.manual_seed(0)
    x, mean, log_std = torch.randn(2, 4, 5), torch.randn(2, 4, 3), torch.randn(2, 4, 3) / 2
    normal = torch.distributions.Normal(mean[:, :, None], log_std[:, :, None].exp())
    assert_close(alignment.log_likelihoods(x, mean, log_std), normal.log_prob(x[..., None]).sum(1))


@given(st.integers(0, 999), st.floats(0, 2))
def test_a_spline_is_invertible_and_reports_its_derivative(seed, spread):
    torch.manual_seed(seed)
    x = torch.tensor([-7, -5, 5, 7, *(torch.rand(28) * 10 - 5)], dtype=torch.float64, requires_grad=True)
    curve = spline.Spline(*(spread * torch.randn(32, spline.BINS - fewer, dtype=x.dtype) for fewer in (0, 0, 1)))
    y, log_derivative = spline.transform(x, curve)
    assert_close(y[:4], x[:4])
    assert_close(spline.invert(y, curve), x, atol=1e-6, rtol=0)
    assert_close(log_derivative[4:], torch.autograd.grad(y.sum(), x)[0][4:].log())


def test_the_flow_is_invertible_and_preserves_volume():
    model = build(speakers=2)
    speaker, mask, latents = model.embed_speakers(torch.tensor([1])), torch.ones(1, 1, 3), torch.randn(1, 16, 3)
    flowed = model.flow(latents, mask, speaker)
    assert (flowed - latents).abs().mean() > 0.01
    assert_close(model.flow.inverse(flowed, mask, speaker), latents)
    jacobian = torch.autograd.functional.jacobian(lambda x: model.flow(x, mask, speaker), latents)
    assert jacobian.reshape(48, 48).det().abs().item() == pytest.approx(1, abs=1e-4)


def test_padding_changes_neither_speaking_nor_the_posterior():
    model, speakers = build(speakers=2), torch.tensor([1, 0])
    both = model.embed_speakers(speakers)
    ids = torch.randint(1, 50, (2, 19))
    ids[0, :7] = IDS
    alone = model.sample_latents(IDS, LENGTHS, NOISELESS, both[:1])
    batched = model.sample_latents(ids, torch.tensor([7, 19]), NOISELESS, both)
    frames = alone.latents.shape[2]
    assert batched.durations[0].tolist() == alone.durations[0].tolist() + [0] * 12
    assert_close(batched.latents[:1, :, :frames], alone.latents)
    assert batched.latents.shape[2] > frames and not batched.latents[0, :, frames:].any()

    spectrograms, mask = torch.rand(2, 513, 30), length_mask(torch.tensor([11, 30])).unsqueeze(1).float()
    alone = model.enc_q(spectrograms[:1, :, :11], mask[:1, :, :11], both[:1])
    assert_close([each[:1, :, :11] for each in model.enc_q(spectrograms, mask, both)], list(alone))


def test_what_the_padding_holds_changes_no_training_loss():
    model, results = build(), []
    tokens, frames = torch.tensor([5, 9]), torch.tensor([12, 30])
    ids, spectrograms = torch.randint(50, (2, 9)), torch.rand(2, 513, 30)
    for filler in (0, 40):
        ids[0, 5:], spectrograms[0, :, 12:] = filler, filler
        torch.manual_seed(0)
        results.append(model.encode(ids, tokens, spectrograms, frames))
    assert_close(*results)


def test_speaking_uses_no_training_only_weight():
    model = build()
    spoken = model(IDS, LENGTHS, NOISELESS)
    for name, parameter in model.named_parameters():
        if name.startswith(TRAINING_ONLY):
            parameter.fill_(torch.nan)
    assert torch.equal(model(IDS, LENGTHS, NOISELESS), spoken)


def test_weight_norm_folds_back_even_where_a_row_is_zero():
    model = build(speakers=2)
    model.dec.ups[0].weight[3] = 0
    plain = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    add_weight_norm(model)
    redraw_zero_directions(model)
    assert "dec.ups.0.weight" not in model.state_dict()
    assert_close(fold_weight_norm(model.state_dict()), plain)


@pytest.mark.parametrize(
    ("old", "new", "sources"),
    [("a", "xy", [0, 0]), ("abc", "cxb", [2, 0, 1]), ("abc", "b", [1]), ("abc", "x", [0]), ("a", "x", [0])],
)
def test_changed_speakers_begin_with_the_sound_of_the_old_ones(old, new, sources):
    def behaviour(model, row):
        speakers, spectrogram = torch.tensor([row]), torch.linspace(0, 1, 513 * 9).view(1, 513, 9)
        torch.manual_seed(0)
        encoded = model.encode(IDS, LENGTHS, spectrogram, torch.tensor([9]), model.embed_speakers(speakers))
        return model(IDS, LENGTHS, Scales(), speakers), encoded

    base, changed = build(len(old)), build(len(new))
    add_weight_norm(base)
    weights = change_speakers(base.state_dict(), list(old), list(new), changed.sizes)
    changed.load_state_dict(fold_weight_norm(weights))
    for row, source in enumerate(sources):
        assert_close(behaviour(changed, row), behaviour(base, source), atol=1e-4, rtol=1e-4)

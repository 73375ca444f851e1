import importlib.metadata
import json
import re
from pathlib import Path

import pytest
import torch
from harness import python

import dalsegno as ds
from dalsegno.recipes.common import judges

pytestmark = pytest.mark.judged

# The makers' own code, in a process where the packages that it imports and does not use here are empty.
MAKERS = """
import json, sys, types, torch
sys.modules.update(torchaudio=types.ModuleType("torchaudio"), webrtcvad=types.ModuleType("webrtcvad"))
import distillmos, resemblyzer
waves = torch.load(sys.argv[1])
quality, speaker = distillmos.ConvTransformerSQAModel().eval(), resemblyzer.VoiceEncoder("cpu")
with torch.no_grad():
    scores = [float(quality(wave[None])) for wave in (waves[0], waves[-1])]
print(json.dumps([scores, [speaker.embed_utterance(wave.numpy()).tolist() for wave in waves]]))
"""


@pytest.fixture(scope="module")
def speech(shared):
    return [ds.audio.load(shared / f"ljspeech/wavs/LJ001-000{number}.wav", 16000)[0] for number in (1, 4, 6)]


def test_the_judges_give_what_their_makers_code_gives(speech, tmp_path, preloaded):
    # Shorter than a window, on both sides of where the speaker encoder adds one, and longer than Distill-MOS's.
    waves = [judges.standardize(speech[0][:length], 16000) for length in (8000, 25600, 31519, 31520, 145000)]
    torch.save(waves, tmp_path / "waves.pt")
    scores, embeddings = json.loads(python("-c", MAKERS, tmp_path / "waves.pt").stdout.splitlines()[-1])
    quality, speaker = judges.QualityJudge(), judges.SpeakerJudge()
    assert [quality.score([wave], 16000) for wave in (waves[0], waves[-1])] == pytest.approx(scores, abs=1e-4)
    ours = torch.stack([speaker.embed(wave, 16000) for wave in waves])
    torch.testing.assert_close(ours, torch.tensor(embeddings), atol=1e-4, rtol=0)


def test_quality_falls_with_noise_and_not_with_level(speech):
    judge, wave = judges.QualityJudge(), speech[0][:120000]
    noise = torch.randn(len(wave), generator=torch.Generator().manual_seed(0)) * wave.std()
    clean, light, heavy = (judge.score([wave + noise * share], 16000) for share in (0, 0.1, 1))
    assert clean > 4.2 and clean > light + 0.3 > heavy + 0.6
    assert judge.score([wave / 100], 16000) == pytest.approx(clean, abs=1e-3)


def test_a_speaker_is_more_like_herself_than_another_is(speech, shared):
    judge = judges.SpeakerJudge()
    own, *references = (judge.embed(wave, 16000) for wave in speech)
    other = judge.embed(*ds.audio.load(max((shared / "prompts").rglob("*.flac"), key=lambda p: p.stat().st_size)))
    assert judges.speaker_similarity(own, references) > 0.9 > 0.75 > judges.speaker_similarity(other, references)


def test_a_broken_wave_gets_finite_scores_and_loading_draws_no_random_numbers():
    state, wave = torch.get_rng_state(), torch.full((256,), torch.nan)
    assert 1 <= judges.QualityJudge().score([wave], 22050) <= 5
    assert judges.SpeakerJudge().embed(wave, 22050).isfinite().all()
    assert torch.equal(state, torch.get_rng_state())


def test_other_weights_are_refused_unread(tmp_path, monkeypatch):
    (tmp_path / "resemblyzer").mkdir()
    (tmp_path / "resemblyzer/pretrained.pt").write_bytes(b"something else")
    found = importlib.metadata.Distribution.at(tmp_path / "resemblyzer-9.dist-info")
    monkeypatch.setattr(importlib.metadata, "distribution", lambda name: found)
    with pytest.raises(ds.ConfigError, match="is not that of version 0.1.4. Run: pip install --no-deps --force-re"):
        judges.SpeakerJudge()
    with pytest.raises(ds.ConfigError, match="not installed. Run: pip install --no-deps distillmos==0.9.1 resem"):
        judges.QualityJudge()


def test_the_remedy_is_what_the_makefile_installs():
    assert re.search(f"JUDGES := {judges.REQUIREMENTS} ", (Path(__file__).parents[3] / "Makefile").read_text())

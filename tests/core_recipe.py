"""A recipe from end to end, with no extra and no test data. It runs only where `core.txt` names it."""

import numpy as np
import soundfile
from harness import assert_same_run, kill_at_random

import dalsegno as ds
from dalsegno.data import synthetic


def test_a_recipe_is_killed_and_resumed_with_a_worker_and_then_used(folder, tmp_path, cli):
    data, prepared, model = tmp_path / "录音 1", tmp_path / "prepared", tmp_path / "模型.safetensors"
    for number in range(5):
        ds.audio.save(data / f"{number}.wav", synthetic.synthesize_utterance(np.random.RandomState(number))[1], 22050)
    assert cli("prepare", data, "--out", prepared)[0] == 0
    words = ["train", "vocoder", "--preset", "tiny", "--data", prepared, "steps=14", "save_every=3"]
    assert cli(*words, "--out", tmp_path / "unbroken")[0] == 0
    kill_at_random(lambda _: ["-m", "dalsegno", *words, "--out", folder], folder, 1, seed=0, within=0.1)
    assert "Resuming" in cli("resume", folder, "workers=1")[2]
    assert_same_run(folder, tmp_path / "unbroken")
    assert cli("report", folder)[0] == 0 and (folder / "report.html").is_file()
    assert cli("export", folder, "--out", model)[0] == 0
    assert cli("generate", model, data / "0.wav", "--out", tmp_path / "再.wav")[0] == 0
    assert soundfile.info(tmp_path / "再.wav").frames == soundfile.info(data / "0.wav").frames

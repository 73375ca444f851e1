"""Fine-tune a published voice, export it, let Piper speak new sentences with it, and judge that speech.

    python benchmarks/vits.py WORK [--data LIST] [--minutes N] [--init VOICE] [--curve] [key=value ...]

The default data is the test data's prompts. WORK keeps the run and the speech, so a second call only measures.
The sentences below are for this measurement alone. Make no choice on them.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
from pathlib import Path

import onnxruntime
import piper
import torch
from corpora import require_test_data

import dalsegno as ds
from dalsegno.recipes.common import asr, judges
from dalsegno.recipes.vits.word_error import Transcriber, WordComparer, whisper_language

SENTENCES = {
    "en": """
The baker lifted the heavy tray and set it down beside the oven.
My brother drives to the airport every other morning.
When the snow began to melt, the stream ran over its banks.
Do you know whether the library stays open in the evening?
The nurse asked him to wait in the room across the hall.
A flock of wild geese flew low over the empty beach.
They have been saving money for a trip to the mountains.
We found an old map hidden behind the kitchen clock.
The captain told the crew to lower the sails before dark.
There are clean towels in the basket next to the door.
She dropped her glove somewhere between the station and the office.
The council voted to repair the bridge before the winter.
How long have you been waiting outside in the rain?
His parents grow apples and cherries on a small farm.
The young boy smiled when the puppy licked his hand.
It costs very little to send a letter to the island.
Please turn off the lights when you leave the building.
The painter mixed a little blue into the green paint.
Warm sunlight came through the curtains of the bedroom.
I could not decide whether to order soup or salad.
""",
    "es": """
El granjero abrió la puerta y dejó entrar a las ovejas.
Mi hermana guarda la llave debajo de una maceta.
Después de la tormenta, el camino estaba cubierto de ramas.
¿Puede decirme qué autobús va al museo desde aquí?
El médico dijo que debía descansar y beber mucha agua.
Un viento frío soplaba por las calles del mercado.
Ella aprende a tocar el piano desde la primavera pasada.
Vimos salir la luna lentamente sobre el lago tranquilo.
La maestra pidió a todos que trajeran una foto de su familia.
Hay pan fresco en la mesa y queso en el armario.
Olvidó el paraguas y llegó a casa completamente mojado.
La empresa piensa construir una fábrica fuera de la ciudad.
¿Por qué dejaste la ventana abierta toda la noche?
Nuestros vecinos se mudan a una casa cerca de la costa.
La niña se rió cuando el mono le robó el sombrero.
Se tarda casi una hora en subir a lo alto de la torre.
Por favor, recuerda regar las plantas mientras no estamos.
La jueza escuchó con atención antes de tomar su decisión.
Salía un humo espeso de la chimenea de la cabaña.
Prefiero caminar junto al río que esperar en el tráfico.
""",
}


def dalsegno(*words):
    subprocess.run([sys.executable, "-m", "dalsegno", *map(str, words)], check=True, stdout=sys.stderr)


def split(source, work, minutes):
    """Every tenth clip is kept from the run altogether, as the reference for similarity."""
    clips = list(ds.data.read(source))
    training = [clip for number, clip in enumerate(clips) if number % 10]
    if minutes:
        count = round(len(training) * minutes * 60 / sum(clip.seconds for clip in training))
        training = [training[number * len(training) // count] for number in range(count)]
    rows = (json.dumps({"path": str(clip.path.resolve()), "text": clip.text}) + "\n" for clip in training)
    (work / "train.jsonl").write_text("".join(rows), encoding="utf-8")
    return clips[::10]


def train(work, init, overrides):
    """What training cost, which is kept beside the run."""
    record = work / "cost.json"
    if not record.exists():
        before = os.times()
        dalsegno("train", "vits", "--data", work / "train.jsonl", "--init", init, "--out", work / "run", *overrides)
        after, usage = os.times(), resource.getrusage(resource.RUSAGE_CHILDREN)
        cost = {
            "minutes": round((after.elapsed - before.elapsed) / 60, 1),
            "cpu_minutes": round((usage.ru_utime + usage.ru_stime) / 60, 1),
            "peak_gib": round(usage.ru_maxrss / 2**20, 2),
        }
        record.write_text(json.dumps(cost))
    return json.loads(record.read_text())


def speak_with_piper(work, name, source, sentences, *options):
    model = work / f"{name}.onnx"
    if not model.exists():
        dalsegno("export", source, "--out", model, *options)
    onnxruntime.set_seed(0)
    voice, paths = piper.PiperVoice.load(model), []
    for number, text in enumerate(sentences):
        paths.append(work / name / f"{number:02d}.wav")
        if not paths[-1].exists():
            wave = torch.cat([torch.from_numpy(chunk.audio_float_array) for chunk in voice.synthesize(text)])
            ds.audio.save(paths[-1], wave, voice.config.sample_rate)
    return [ds.audio.load(path, judges.RATE)[0] for path in paths]


class Panel:
    """Quality is the mean over pairs of clips, and similarity is to the centroid of the reference clips."""

    def __init__(self, phonemes, references, recognizer):
        self.quality, self.speaker = judges.QualityJudge(), judges.SpeakerJudge()
        self.references = [self.speaker.embed(wave, judges.RATE) for wave in references]
        self.transcriber, self.comparer = Transcriber(whisper_language(phonemes), recognizer), WordComparer(phonemes)

    def score(self, waves, texts=None, *, are_references=False):
        similarities = []
        for number, wave in enumerate(waves):
            others = [each for index, each in enumerate(self.references) if index != number or not are_references]
            similarities.append(judges.speaker_similarity(self.speaker.embed(wave, judges.RATE), others))
        qualities = [self.quality.score(waves[at : at + 2], judges.RATE) for at in range(0, len(waves), 2)]
        tracks = [ds.audio.pitch(wave, judges.RATE, 160, f_max=600) for wave in waves]
        low, middle, high = torch.cat([each.hertz[each.voiced] for each in tracks]).quantile(torch.arange(1, 4) / 4)
        scores = {
            "similarity": round(statistics.fmean(similarities), 3),
            "quality": round(statistics.fmean(qualities), 2),
            "pitch_hertz": round(middle.item()),
            "pitch_iqr_semitones": round(12 * (high / low).log2().item(), 1),
            "seconds": round(sum(map(len, waves)) / judges.RATE, 1),
        }
        if texts:
            heard = [self.transcriber.transcribe(wave, judges.RATE) for wave in waves]
            edits = sum(map(self.comparer.count_edits, texts, heard), asr.EditCounts())
            scores |= {"word_error": round(edits.rate, 3), "words": edits.words}
        return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--minutes", type=float, help="use only this much of the data")
    parser.add_argument("--init", default="en_US-ljspeech-medium")
    parser.add_argument("--recognizer")
    parser.add_argument("--curve", action="store_true", help="also score earlier checkpoints, and lower likenesses")
    args = parser.parse_intermixed_args()
    work, run = args.work, args.work / "run"
    work.mkdir(parents=True, exist_ok=True)
    held_out = split(args.data or require_test_data() / "prompts" / "filelist.txt", work, args.minutes)
    print("cost", train(work, args.init, [*args.overrides, *(["keep.last=null"] if args.curve else [])]), flush=True)

    phonemes = ds.recipes.load(run).config.phonemes
    sentences = SENTENCES[whisper_language(phonemes)].strip().splitlines()
    references = [clip.load(judges.RATE) for clip in held_out]
    for number, wave in enumerate(references):
        ds.audio.save(work / "real" / f"{number:02d}.wav", wave, judges.RATE)
    panel = Panel(phonemes, references, args.recognizer)
    print("recordings", panel.score(references, are_references=True), flush=True)
    for name, options in {"tuned": (), "base": ("--likeness", 0)}.items():
        print(name, panel.score(speak_with_piper(work, name, run, sentences, *options), sentences), flush=True)
    if args.curve:
        for likeness in (0.5, 0.75):
            waves = speak_with_piper(work, f"likeness-{likeness}", run, sentences, "--likeness", likeness)
            print(f"likeness {likeness}", panel.score(waves), flush=True)
        rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text("utf-8").splitlines()]
        for row in rows:
            if "val/quality" in row and (run / "checkpoints" / f"step-{row['step']:08d}").exists():
                waves = speak_with_piper(work, f"step-{row['step']}", run, sentences, "--at", row["step"])
                minutes = (row["time"] - rows[0]["time"]) / 60
                print(f"step {row['step']}, {minutes:.1f} min", panel.score(waves), flush=True)


if __name__ == "__main__":
    main()

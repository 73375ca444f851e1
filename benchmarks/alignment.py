"""How much of a long recording `prepare` finds in its text, and whether any clip gets wrong words. POSIX only.

Ten minutes of the LJSpeech and prompts clips are joined. Their text lacks the opening, and has two sentences that
are not said.
"""

import argparse
import bisect
import contextlib
import functools
import io
import json
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from corpora import require_test_data

from dalsegno import data
from dalsegno.audio import decoding
from dalsegno.cli import prepare as command
from dalsegno.data.aligning.transcript import Transcript, detect_language, make_speller
from dalsegno.data.lists import subtitles
from dalsegno.data.recognition import Whisper

RATE = 16000
SECONDS = 600


class Line(NamedTuple):
    """A sentence of the script. `text` is what is written, and `start` and `end` are the times of its sound.

    `is_right` is false if it is only written or only said, and else true or the numbers of the words that were changed.
    """

    text: str
    start: float
    end: float
    is_right: bool | tuple[int, int] = True


def choose_clips(test_data, tuning):
    """Half of LJSpeech's running text, and prompts in a random order. Only an unwritten opening is in both sets."""
    book, prompts = data.read(test_data / "ljspeech"), data.read(test_data / "prompts")
    random.Random(0).shuffle(prompts)
    count = int(np.searchsorted(np.cumsum([clip.seconds for clip in book[16:] + prompts]), 540)) - 15
    return book[:16] + prompts[count:] if tuning else book[2:4] + book[16:] + prompts[:count]


def record(clips, path):
    """Join the clips with 0.1 to 0.5 s of faint noise between them, and return their lines.

    If they would last longer than `SECONDS`, the recording lasts exactly that long.
    """
    rng, lines, at = np.random.default_rng(0), [], 0
    with soundfile.SoundFile(path, "w", RATE, 1, "PCM_16") as file:
        for clip in clips:
            wave = decoding.resample(*decoding.read(clip.path), RATE)
            if at + len(wave) > (SECONDS - 0.5) * RATE:
                file.write(rng.normal(0, 3e-4, SECONDS * RATE - at))
                break
            wave *= 0.5 / np.abs(wave).max()
            power = np.square(wave[: len(wave) // 160 * 160]).reshape(-1, 160).mean(1)
            loud = np.flatnonzero(power > power.max() / 300)
            lines.append(Line(clip.text, at / RATE + loud[0] / 100, at / RATE + (loud[-1] + 1) / 100))
            wave = np.pad(wave, (0, int(rng.uniform(0.1, 0.5) * RATE)))
            file.write(wave + rng.normal(0, 3e-4, len(wave)))
            at += len(wave)
    return lines


def add_faults(lines, unspoken):
    """Leave the first two sentences unwritten, and write two that the reader skipped."""
    lines = [line._replace(text="", is_right=False) for line in lines[:2]] + lines[2:]
    for share, text in zip((2 / 3, 1 / 3), unspoken, strict=True):
        at = int(share * len(lines))
        lines.insert(at, Line(text, lines[at - 1].end, lines[at - 1].end, is_right=False))
    return lines


def change_words(lines, kind, seed=0):
    """In every third sentence of five words or more, one word is missing from the text, extra in it, or another."""
    rng, changed = random.Random(seed), []
    vocabulary = [word for line in lines for word in line.text.split() if word.isalpha() and word.islower()]
    for number, line in enumerate(lines):
        words = line.text.split()
        places = [at for at, word in enumerate(words) if word.isalpha()]
        if number % 3 == seed % 3 and len(places) >= 5 and line.is_right:
            at = rng.choice(places[1:-1])
            other = rng.choice([word for word in vocabulary if word != words[at].lower()])
            words[at : at + 1] = {"missing": [], "extra": [other, words[at]], "another": [other]}[kind]
            line = line._replace(text=" ".join(words), is_right=(at - (kind == "missing"), at))
        changed.append(line)
    return changed


def write_subtitles(lines, path, error):
    """A cue for each sentence, with every time off by up to `error` seconds."""
    rng = random.Random(2)

    def stamp(seconds):
        milliseconds = round(max(seconds + rng.uniform(-error, error), 0) * 1000)
        minutes, milliseconds = divmod(milliseconds, 60_000)
        return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02},{milliseconds % 1000:03}"

    cues = [f"{stamp(line.start)} --> {stamp(line.end)}\n{line.text}\n\n" for line in lines if line.text]
    path.write_text("".join(f"{number}\n{cue}" for number, cue in enumerate(cues, 1)), "utf-8")


def letters(text):
    return "".join(filter(str.isalnum, text))


def is_right(row, lines):
    """Whether a clip has the text of exactly the sentences whose sound it holds.

    It may hold just the end of its first and the start of its last. No times of single words are known, so there
    the share of the letters must be that of the time, to within 0.75 s, or else a second recogniser must agree.
    """
    start, end, text = row["source_start"], row["source_end"], letters(row["text"])
    near = slice(
        bisect.bisect(lines, start, key=lambda line: line.end), bisect.bisect(lines, end, key=lambda line: line.start)
    )
    inside = [line for line in lines[near] if min(line.end, end) - max(line.start, start) > 0.05]
    if not inside or any(line.is_right is False for line in inside):
        return False
    whole, first, last = "".join(letters(line.text) for line in inside), inside[0], inside[-1]
    for at in (at for at in range(len(whole)) if whole.startswith(text, at)):
        ends = [(at, start - first.start, first), (len(whole) - at - len(text), last.end - end, last)]
        if any(bool(cut) != (seconds >= 0.05) for cut, seconds, _ in ends):
            continue
        errors = [cut / len(letters(line.text)) * (line.end - line.start) - time for cut, time, line in ends if cut]
        if all(abs(error) < 0.75 for error in errors) or ends_are_heard(row["source"], start, end, row["text"]):
            return not holds_changed_word(inside, at, at + len(text))
    return False


@functools.cache
def load_judge(language):
    return Whisper("openai/whisper-base", language)


@functools.cache
def ends_are_heard(recording, start, end, text):
    """Whether Whisper hears this stretch of the recording begin and end as the text does."""
    language = detect_language(text) or "en"
    wave = soundfile.read(recording, start=round(start * RATE), stop=round(end * RATE), dtype="float32")[0]
    spell = make_speller(language, by_sound=True)
    heard, written = spell(load_judge(language).transcribe_waves([wave])[0]), spell(text)
    return (heard[:6], heard[-6:]) == (written[:6], written[-6:])


def holds_changed_word(lines, first, stop):
    offset = 0
    for line in lines:
        if line.is_right is not True:
            before, after = (offset + len(letters("".join(line.text.split()[:at]))) for at in line.is_right)
            if first <= before and after < stop:
                return True
        offset += len(letters(line.text))
    return False


def empty_output(scratch):
    """The folder to prepare into. Of earlier runs, it keeps only what the models heard."""
    out = scratch / "prepared"
    shutil.rmtree(out / "audio", ignore_errors=True)
    for name in ("manifest.jsonl", ".done.jsonl"):
        (out / name).unlink(missing_ok=True)
    return out


def read_manifest(out):
    return list(map(json.loads, (out / "manifest.jsonl").read_text("utf-8").splitlines()))


def prepare(recording, **options):
    """Prepare in this process, and return the rows."""
    out = empty_output(recording.parent)
    with contextlib.redirect_stdout(io.StringIO()):
        command.prepare(recording, out=out, **options)
    return read_manifest(out)


def time_prepare(recording):
    """Prepare in a new process. Returns the rows, the CPU seconds and the peak memory in MiB."""
    out = empty_output(recording.parent)
    relay = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], stdout=s.DEVNULL, check=True); "
    relay += "u = r.getrusage(r.RUSAGE_CHILDREN); print(u.ru_utime + u.ru_stime, u.ru_maxrss)"
    words = [sys.executable, "-c", relay, sys.executable, "-m", "dalsegno", "prepare", recording, "--out", out]
    seconds, peak = map(float, subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout.split())
    return read_manifest(out), seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)


def report(title, rows, lines, show=10):
    def count(texts):
        return sum(len(Transcript(text).words) for text in texts)

    wrong = [row for row in rows if not is_right(row, lines)]
    spoken = count(line.text for line in lines if line.is_right)
    found = count(row["text"] for row in rows if row not in wrong)
    planted = sum(isinstance(line.is_right, tuple) for line in lines)
    print(
        f"{title}: {found / spoken:.1%} of {spoken:,} words in {len(rows) - len(wrong):,} clips; {len(wrong)} wrong"
        + (f", of {planted} changed sentences" if planted else ""),
        flush=True,
    )
    for row in wrong[:show]:
        print(f"    {row['source_start']:.2f}-{row['source_end']:.2f} s: {row['text']}")


def write_text(lines, recording, separator=" "):
    recording.with_suffix(".srt").unlink(missing_ok=True)
    recording.with_suffix(".txt").write_text(separator.join(line.text for line in lines), "utf-8")


def record_english(test_data, recording, tuning=False):
    unspoken = [clip.text for clip in choose_clips(test_data, not tuning)[20:] if clip.seconds > 3][:2]
    return add_faults(record(choose_clips(test_data, tuning), recording), unspoken)


def cut_at_cue_times(recording):
    """The baseline: each cue is a clip."""
    cues = subtitles.read(recording.with_suffix(".srt"))
    return [{"source": recording, "source_start": start, "source_end": end, "text": text} for start, end, text in cues]


def measure_english(test_data, recording, tuning):
    lines = record_english(test_data, recording, tuning)
    write_text(lines, recording)
    report("Running text", prepare(recording), lines)
    for kind in ("missing", "extra", "another"):
        write_text(changed := change_words(lines, kind), recording)
        report(f"Text with a word {kind}", prepare(recording), changed)
    recording.with_suffix(".txt").unlink()
    write_subtitles(lines, recording.with_suffix(".srt"), 0.5)
    report("Subtitles up to 0.5 s off", prepare(recording), lines)
    report("The same without a model", prepare(recording, recognizer="none"), lines)
    report("The same, cut at the cues' own times", cut_at_cue_times(recording), lines, show=0)


def measure_mandarin(test_data, recording, whisper):
    clips = data.read(test_data / "mandarin/aishell1")
    lines = add_faults(record(clips[-24:], recording), [clip.text for clip in clips[:2]])
    write_text(lines, recording, "。")
    report(f"Mandarin, {lines[-1].end / 60:.1f} min", prepare(recording, whisper=whisper), lines)


def measure_copies(test_data, recording, copies, same_samples):
    once = record_english(test_data, recording)
    wave, lines = soundfile.read(recording, dtype="int16")[0], []
    with soundfile.SoundFile(recording, "w", RATE, 1, "PCM_16") as file:
        for copy in range(copies):
            file.write(wave if same_samples else wave + np.int16(copy))
            lines += [each._replace(start=each.start + copy * SECONDS, end=each.end + copy * SECONDS) for each in once]
    write_text(lines, recording)
    rows, seconds, peak = time_prepare(recording)
    report(f"{copies * SECONDS // 60} min, {seconds:.0f} CPU s, {peak:,.0f} MiB", rows, lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tuning", action="store_true", help="use the other clips, which set the thresholds")
    parser.add_argument("--mandarin", metavar="WHISPER", help="align AISHELL-1 sentences with this model")
    parser.add_argument("--copies", type=int, help="measure time and memory on so many copies, end to end")
    parser.add_argument("--same-samples", action="store_true", help="let the cache serve each minute that repeats")
    parser.add_argument("--scratch", type=Path, help="keep what the models heard in this folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        book = (arguments.scratch or Path(temporary)) / "book.wav"
        book.parent.mkdir(exist_ok=True)
        if arguments.copies:
            measure_copies(require_test_data(), book, arguments.copies, arguments.same_samples)
        elif arguments.mandarin:
            measure_mandarin(require_test_data(), book, arguments.mandarin)
        else:
            measure_english(require_test_data(), book, arguments.tuning)

"""What it costs to read a list of a million rows: python benchmarks/lists.py FOLDER [CASE...]

It writes the lists and a million empty files into FOLDER, once, and reads each list in a new process. Linux only.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

ROWS, SPEAKERS = 1_000_000, 1000
READ = "import sys; from dalsegno import data; assert len(data.read(sys.argv[1])) == int(sys.argv[2])"
CASES = {
    "path|speaker|text": "list.txt",
    "JSON Lines": "list.jsonl",
    "Kaldi": "kaldi",
}


def rows():
    for number in range(ROWS):
        speaker = f"s{number * SPEAKERS // ROWS:04}"
        text = f"This is sentence {number}, which is about as long as those that people read aloud for a corpus."
        yield f"{speaker}_{number:07}", f"wavs/{speaker}/{speaker}_{number:07}.wav", speaker, text


def write(folder):
    (folder / "kaldi").mkdir(parents=True)
    for speaker in range(SPEAKERS):
        (folder / f"wavs/s{speaker:04}").mkdir(parents=True)
    for _, path, _, _ in rows():
        os.close(os.open(f"{folder}/{path}", os.O_CREAT))
    lines = {
        "list.txt": (f"{path}|{speaker}|{text}" for _, path, speaker, text in rows()),
        "absent.txt": (f"absent/{name}x.wav|{speaker}|{text}" for name, _, speaker, text in rows()),
        "list.jsonl": (json.dumps(dict(zip(("path", "speaker", "text"), row[1:], strict=True))) for row in rows()),
        "kaldi/wav.scp": (f"{name} {path}" for name, path, _, _ in rows()),
        "kaldi/text": (f"{name} {text}" for name, _, _, text in rows()),
        "kaldi/utt2spk": (f"{name} {speaker}" for name, _, speaker, _ in rows()),
    }
    for name, each in lines.items():
        with (folder / name).open("w") as file:
            file.writelines(f"{line}\n" for line in each)


def measure(label, *arguments):
    process = subprocess.Popen([sys.executable, "-W", "ignore", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    failure = f" (status {os.waitstatus_to_exitcode(status)})" if status else ""
    print(
        f"| {label} | {usage.ru_utime + usage.ru_stime:.1f} s | {usage.ru_maxrss / 1024:,.0f} MiB |{failure}",
        flush=True,
    )


if __name__ == "__main__":
    folder, wanted = Path(sys.argv[1]), sys.argv[2:] or [*CASES.values(), "check"]
    if not folder.exists():
        write(folder)
    for label, name in CASES.items():
        if name in wanted:
            measure(label, "-c", READ, folder / name, ROWS)
    if "check" in wanted:
        measure("`check`, without its audio", "-m", "dalsegno", "check", folder / "absent.txt")

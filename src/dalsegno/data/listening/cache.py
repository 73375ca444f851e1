"""What was heard in each clip, kept by its audio so that it is heard once, wherever the file moves."""

import contextlib
import json
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from dalsegno import files
from dalsegno.data.audio_stats import AudioStats
from dalsegno.data.check_report import CheckedClip
from dalsegno.data.listening.speaker_outliers import SpeakerFeatures
from dalsegno.data.listening.transcripts import WordDifference
from dalsegno.errors import DataError

_VERSION = 1  # In the folder's name, so that two versions of dalsegno can share a machine.
_TABLE = """CREATE TABLE IF NOT EXISTS results (
    audio TEXT, model TEXT, language TEXT, text TEXT, heard TEXT, differences TEXT,
    embedding BLOB, seconds REAL, aperiodicity REAL, PRIMARY KEY (audio, model, language, text))"""


class RecognitionResult(NamedTuple):
    """What one model made of one clip. `differences` are from `text`, and an empty `language` was left to the model."""

    model: str
    language: str
    text: str
    heard: str
    differences: list[WordDifference]
    voice: SpeakerFeatures


def cache_folder() -> Path:
    """Where this version keeps what it has heard."""
    return files.cache_folder() / f"listening-{_VERSION}"


def stats_cache_path(data: Path) -> Path:
    """Where the `AudioStats` of this data set are kept."""
    return cache_folder() / f"measures-{xxhash.xxh3_64_hexdigest(os.fsencode(data.resolve()))}.json"


class RecognitionCache:
    """The stored `RecognitionResult`s. Each is committed as it is added, so a killed check loses one clip's work."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def find(self, item: CheckedClip[AudioStats]) -> list[RecognitionResult]:
        """Every result of this audio, the one added last first."""
        rows = self._database.execute("SELECT * FROM results WHERE audio = ? ORDER BY rowid DESC", [_audio_key(item)])
        return [
            RecognitionResult(
                model,
                language,
                json.loads(text),
                heard,
                [WordDifference(*each) for each in json.loads(differences)],
                SpeakerFeatures(np.frombuffer(embedding, "<f2"), seconds, aperiodicity),
            )
            for _, model, language, text, heard, differences, embedding, seconds, aperiodicity in rows
        ]

    def add(self, item: CheckedClip[AudioStats], result: RecognitionResult) -> None:
        """Store a result, or make a stored one the latest."""
        model, language, text, heard, differences, (embedding, seconds, aperiodicity) = result
        row = (_audio_key(item), model, language, json.dumps(text), heard, json.dumps(differences))
        voice = (embedding.astype("<f2").tobytes(), seconds, aperiodicity)
        self._database.execute("REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row + voice)


@contextlib.contextmanager
def open_cache() -> Iterator[RecognitionCache]:
    """Open the cache, and make it if there is none."""
    path = cache_folder() / "results.sqlite"
    remedy = "Delete it, or name another folder in DALSEGNO_CACHE."
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(f"{path.parent} cannot be made: {error.strerror}. Name a folder in DALSEGNO_CACHE.") from error
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
            database.execute(_TABLE)
            yield RecognitionCache(database)
    except sqlite3.Error as error:
        raise DataError(f"The cache {path} cannot be used: {error}. {remedy}") from error


def _audio_key(item: CheckedClip[AudioStats]) -> str:
    return f"{item.stats.digest} {item.stats.sample_rate}"

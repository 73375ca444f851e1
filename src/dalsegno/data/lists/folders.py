"""A plain folder of recordings: subfolders are speakers, and a transcript may lie beside each file."""

import dataclasses
import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from dalsegno import files
from dalsegno.data.clips import Clip, Problem, ScanResult
from dalsegno.data.lists import corpora, subtitles
from dalsegno.data.lists.audio_paths import AUDIO_FOLDERS, OUTPUT_MARKERS, is_audio_name
from dalsegno.data.lists.fields import split_from_folder_name
from dalsegno.data.splits import remove_microphone
from dalsegno.errors import DataError, format_list

_TRANSCRIPT_SUFFIXES = (".normalized.txt", ".txt", ".lab", *subtitles.SUFFIXES)
_SUBTITLES_IN_A_LANGUAGE = re.compile(r"(.*)\.[a-z]{2,3}(?:[-_][a-z\d]+)?\.(?:srt|vtt)")  # As in talk.en-GB.vtt.
_TEXT_FOLDERS = ("txt", "txts", "text", "texts", "transcript", "transcripts", "transcriptions")
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".rar", ".7z")


def read(root: Path, *, known_corpora: bool, read_elsewhere: Collection[Path] = ()) -> ScanResult:
    """Read a folder's clips in sorted order. Links are followed, and each folder is read once.

    With `known_corpora`, labels also come from where published corpora keep them, except from `read_elsewhere`.
    """
    result = ScanResult("folder")
    labeller = corpora.CorpusLabeller(root, result, read_elsewhere)
    recordings: dict[Path, list[str]] = {}
    others: dict[Path, list[str]] = {}
    for folder, names in walk_folders(root, result):
        others[folder] = [name for name in names if not is_audio_name(name)]
        if len(others[folder]) < len(names):
            recordings[folder] = list(filter(is_audio_name, names))
    used: set[str] = set()
    for folder, speaker in _speakers_of(root, recordings).items():
        split = next(filter(None, map(split_from_folder_name, folder.relative_to(root).parts)), None)
        clips = [Clip(path=folder / name, speaker=speaker, split=split) for name in recordings.pop(folder)]
        places = [(folder, _index_transcripts(others[folder]))]
        if known_corpora:
            clips = labeller.label(folder, clips)
            places += [(each, _index_transcripts(sorted(os.listdir(each)))) for each in _text_folders(folder)]
        places = [(place, index) for place, index in places if index]
        for clip in clips:
            if transcripts := _look_up_transcripts(clip, places):
                used.update(map(os.path.abspath, transcripts))
                if not clip.text:
                    clip = dataclasses.replace(clip, text=_first_text(transcripts, result))
            result.clips.append(clip)
    labeller.finish()
    used.update(map(os.path.abspath, labeller.used))
    _note_unused(
        [name for folder, names in others.items() for name in names if os.path.abspath(folder / name) not in used],
        result,
    )
    return result


def _speakers_of(root: Path, folders: Collection[Path]) -> dict[Path, str | None]:
    """The speaker that each folder of recordings stands for."""
    candidates = [
        [
            part
            for part in folder.relative_to(root).parts
            if part.lower() not in AUDIO_FOLDERS and not split_from_folder_name(part)
        ]
        for folder in folders
    ]
    # Folders that all clips share, such as `wav48`, name no speaker if there are others below them.
    shared = len(files.common_prefix(candidates))
    level = shared if any(len(parts) > shared for parts in candidates) else max(shared - 1, 0)
    return {
        folder: parts[level] if len(parts) > level else None for folder, parts in zip(folders, candidates, strict=True)
    }


def _text_folders(folder: Path) -> Iterator[Path]:
    """The folders that mirror one of recordings, as VCTK's `txt/p225` mirrors `wav48/p225`."""
    absolute = Path(os.path.abspath(folder))
    for audio in [absolute, *absolute.parents[:2]]:
        if audio.name.lower() in AUDIO_FOLDERS or re.match(r"(?i)wav\d", audio.name):
            mirrors = (audio.with_name(name) / absolute.relative_to(audio) for name in _TEXT_FOLDERS)
            yield from (each for each in mirrors if os.path.isdir(each) and os.access(each, os.R_OK))


def _look_up_transcripts(clip: Clip, places: list[tuple[Path, dict[str, list[str]]]]) -> list[Path]:
    """A clip's transcripts, the preferred one first. In a folder of texts, the microphones of a take share one."""
    found = []
    for place, index in places:
        stem = clip.path.stem.lower()
        if stem not in index and place != clip.path.parent:
            stem = remove_microphone(stem)
        found += [place / name for name in index.get(stem, ())]
    return found


def _note_unused(names: list[str], result: ScanResult) -> None:
    if unused := Counter(os.path.splitext(name)[1].lower() or name for name in names):
        result.notes.append(
            f"Files that are not used: {format_list(f'{n:,} {kind}' for kind, n in unused.most_common())}."
        )
    if translations := [name for name in names if _SUBTITLES_IN_A_LANGUAGE.match(name.lower())]:
        result.notes.append(
            f"Subtitles that match no recording, or come in several languages: {format_list(translations, limit=4)}. "
            "Rename the ones in the spoken language like their recording, as talk.srt beside talk.mp4."
        )
    if archives := [name for name in names if name.lower().endswith(_ARCHIVE_SUFFIXES)]:
        result.notes.append(
            f"Archives are not opened: {format_list(archives, limit=3)}. Unpack those with recordings, in place."
        )


def read_recording(path: Path) -> ScanResult:
    """Read one recording, with the transcript or subtitles beside it."""
    result = ScanResult("recording")
    result.clips.append(Clip(path=path, text=_first_text(find_transcripts(path), result)))
    return result


def find_transcripts(recording: Path) -> list[Path]:
    """The transcripts and subtitles beside a recording, the preferred one first."""
    folder = recording.absolute().parent
    names = _index_folder(folder, folder.stat().st_mtime_ns).get(recording.stem.lower(), [])
    return [recording.with_name(name) for name in names]


@functools.lru_cache(maxsize=4)
def _index_folder(folder: Path, modified: int) -> dict[str, list[str]]:
    """`modified` is only part of the cache's key."""
    return _index_transcripts(sorted(os.listdir(folder)))


def _index_transcripts(names: Iterable[str]) -> dict[str, list[str]]:
    """A folder's transcripts, by the lower-case stem of the recording that they would belong to.

    Of subtitles in several languages none counts, since all but one are translations.
    """
    by_case = {name.lower(): name for name in names}
    found, in_a_language = defaultdict(list), defaultdict(list)
    for ending in _TRANSCRIPT_SUFFIXES:
        for lower, name in by_case.items():
            if lower.endswith(ending):
                found[lower.removesuffix(ending)].append(name)
                if match := _SUBTITLES_IN_A_LANGUAGE.fullmatch(lower):
                    in_a_language[match[1]].append(name)
    for stem, candidates in in_a_language.items():
        if len({name.lower().split(".")[-2] for name in candidates}) == 1:
            found[stem] += candidates
    return dict(found)


def read_transcript(path: Path) -> str:
    """The text of a transcript with its line breaks, or that of subtitles with a cue on each line."""
    if path.suffix.lower() in subtitles.SUFFIXES:
        return "\n".join(cue.text for cue in subtitles.read(path))
    text = files.read_text(path, max_bytes=2**22, error=DataError)
    if re.match(r"(\s*[\d.]+[ \t]+[\d.]+[ \t]+\S.*\n?){2}", text[:400]):
        raise DataError(f"{path}: it holds timed labels, not a transcript. Put the text in a .txt file beside it.")
    return text


def _first_text(transcripts: Iterable[Path], result: ScanResult) -> str | None:
    for transcript in transcripts:
        try:
            if text := " ".join(read_transcript(transcript).split()):
                return text
        except DataError as error:
            cause, _, remedy = str(error).removeprefix(str(transcript)).lstrip(": ").partition(". ")
            result.problems.append(Problem(transcript, "unreadable-text", "warning", cause, remedy.rstrip(".")))
    return None


def walk_folders(root: Path, result: ScanResult) -> Iterator[tuple[Path, list[str]]]:
    def report_unreadable(error: OSError) -> None:
        cause = f"the folder cannot be listed ({error.strerror})"
        result.problems.append(Problem(Path(error.filename), "unreadable", "error", cause, "Check its permissions"))

    seen, skipped = set(), []
    for name, folders, names in os.walk(root, onerror=report_unreadable, followlinks=True):
        folder, real = Path(name), os.path.realpath(name)
        reason = next((what for marker, what in OUTPUT_MARKERS.items() if marker in names and folder != root), None)
        if reason or real in seen:
            result.notes.append(f"{folder} is left out: it is {reason or 'a link to a folder that was read already'}.")
            folders.clear()
            continue
        seen.add(real)
        hidden = {entry for entry in [*folders, *names] if files.is_system_file(entry) or entry.startswith(".")}
        skipped += sorted(hidden)
        folders[:] = sorted(set(folders) - hidden)
        yield folder, sorted(set(names) - hidden)
    if skipped:
        result.notes.append(
            f"Skipped {len(skipped):,} hidden or system files: {format_list(dict.fromkeys(skipped), limit=4)}."
        )

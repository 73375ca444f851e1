"""Published corpora, each known by the paths of its recordings, so that a part of one is read like the whole."""

import dataclasses
import functools
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from dalsegno import files
from dalsegno.data.clips import Clip, Problem, ScanResult
from dalsegno.data.lists import corpus_transcripts as parsers
from dalsegno.data.lists import fields
from dalsegno.data.lists.corpus_transcripts import Label, Labels
from dalsegno.errors import DataError, format_list


@dataclasses.dataclass(frozen=True)
class Corpus:
    """The layout of a corpus.

    Attributes:
        recording: A pattern for the end of a recording's path, without its suffix. `^` marks the folder from which
            `transcripts` are given. A group `speaker`, even an empty one, replaces what the folders suggest, and a
            group `name` replaces the file's stem as the recording's name in the transcripts.
        transcripts: Globs, into which the groups are filled. Unless the paths are `unmistakable`, one must match.
        is_list: The transcripts are ordinary lists, which read as such when they are named.
        unlisted: Why the recordings that the transcripts lack are left out, if they are.
    """

    name: str
    recording: str
    transcripts: str = ""
    parse: Callable[[Path, str], Labels] = parsers.name_and_text
    unmistakable: bool = False
    is_list: bool = False
    unlisted: str = ""

    @functools.cached_property
    def pattern(self) -> re.Pattern[str]:
        """`recording`, compiled."""
        return re.compile(re.sub(r"(?<!\[)\^", "(?P<root>)", self.recording) + "$")


_COMMON_VOICE = r"^/clips/(common_voice_[\w-]+|[0-9a-f]{128})"
CORPORA = (
    Corpus("VCTK", r"/wav\d\d\w*/(?P<speaker>[ps]\d+)/(?P=speaker)_\d+(_mic\d)?", unmistakable=True),
    Corpus("LibriSpeech", r"^/(?P<speaker>\d+)-(?P<chapter>\d+)-\d+", "{speaker}-{chapter}.trans.txt"),
    Corpus(
        "LibriTTS",
        r"^/(?P<speaker>\d+)_(?P<chapter>\d+)_\d{6}_\d{6}",
        "{speaker}_{chapter}.trans.tsv",
        parsers.libritts,
        unmistakable=True,
    ),
    Corpus("MLS", r"^/audio/(?P<speaker>\d+)/\d+/(?P=speaker)_\d+_\d+", "transcripts.txt"),
    Corpus(
        "Hi-Fi TTS",
        r"^/audio/(?P<speaker>\d+)_(?P<quality>clean|other)/(?P<name>\d+/[^/]+)",
        "{speaker}_manifest_{quality}_*.json",
        parsers.hifi_tts,
        is_list=True,
    ),
    Corpus("CMU Arctic", r"/cmu_us_(?P<speaker>[a-z]+)_arctic^/wav/[^/]+", "etc/txt.done.data", parsers.festvox),
    Corpus("Festvox", r"^/wav/[^/]+", "etc/txt.done.data", parsers.festvox),
    Corpus(
        "Common Voice",
        _COMMON_VOICE,
        "train.tsv dev.tsv test.tsv",
        parsers.list_in_columns,
        is_list=True,
        unlisted="are in none of train.tsv, dev.tsv and test.tsv. To use all validated ones, name validated.tsv",
    ),
    Corpus(
        "Common Voice",
        _COMMON_VOICE,
        "validated.tsv",
        parsers.list_in_columns,
        is_list=True,
        unlisted="are not in validated.tsv. To use others, name their list",
    ),
    Corpus(
        "M-AILABS",
        r"/by_book/(?:(?:fe)?male/(?P<speaker>[^/]+)|mix)/[^/]+^/wavs/[^/]+",
        "metadata.csv",
        parsers.list_in_columns,
        is_list=True,
    ),
    Corpus(
        "ESD",
        r"/(?P<speaker>00\d\d)^/[A-Za-z]+(/(?P<split>train|evaluation|test))?/(?P=speaker)_\d+",
        "{speaker}.txt",
        parsers.esd,
    ),
    Corpus(
        "TIMIT",
        r"(?i)/dr\d/(?P<speaker>[fm][a-z]{3}\d)^/(?P<name>s[aix]\d+)",
        "{name}.TXT {name}.txt",
        parsers.timit,
    ),
    Corpus("Baker", r"^/Wave/(?P<speaker>)\d+", "ProsodyLabeling/*.txt", parsers.baker),
    Corpus("AISHELL-1", r"^/wav/((train|dev|test)/)?(?P<speaker>S\d{4})/BAC\w+", "transcript/aishell_transcript*.txt"),
    Corpus("AISHELL-2", r"^/wav/(?P<speaker>[A-Z]\d{4})/[A-Z](?P=speaker)W\d+", "trans.txt"),
    Corpus("AISHELL-3", r"^/wav/(?P<speaker>SSB\d{4})/(?P=speaker)\d+", "content.txt", parsers.aishell3),
    Corpus("THCHS-30", r"^/(?P<name>(?P<speaker>[A-D]\d+)_\d+)", "{name}.wav.trn", parsers.thchs30),
    Corpus("MAGICDATA", r"^/(?P<speaker>\d+_\d+)/(?P=speaker)_\d+", "TRANS.txt", parsers.magicdata),
    Corpus("aidatatang_200zh", r"^/corpus/(train|dev|test)/(?P<speaker>G\d{4})/\w+", "transcript/aidatatang*.txt"),
    Corpus("ST-CMDS", r"/20170001(?P<speaker>P\d{5}[A-Z])\d{4}", unmistakable=True),
    Corpus("Primewords", r"^/audio_files/\w/\w\w/(?P<speaker>)[^/]+", "*_transcript.json", parsers.primewords),
    Corpus(
        "WenetSpeech4TTS",
        r"^/wavs/(?P<speaker>)(?P<name>[A-Z]\d{10}_[\w-]+)",
        "txts/{name}.txt",
        parsers.wenetspeech4tts,
    ),
    Corpus("LJSpeech", r"^/wavs/[^/]+", "metadata.csv", parsers.list_in_columns, is_list=True),
)


@dataclasses.dataclass
class _Transcripts:
    """The labels in a set of transcript files, each with its file."""

    root: str
    labels: dict[str, tuple[Path, Label]] = dataclasses.field(default_factory=dict)
    used: set[str] = dataclasses.field(default_factory=set)
    exists: bool = False


class CorpusLabeller:
    """Gives the recordings below a folder the text, speakers and splits that their corpus has for them.

    Attributes:
        used: The absolute paths of the transcript files.
    """

    def __init__(self, top: Path, result: ScanResult, read_elsewhere: Collection[Path]) -> None:
        """Problems and notes go to `result`. The lists in `read_elsewhere` are left to the caller."""
        self._top, self._result = _absolute(top), result
        self._read_elsewhere = {_absolute(path) for path in read_elsewhere}
        self._transcripts: dict[tuple[str, str], _Transcripts] = {}
        self._found: Counter[str] = Counter()
        self._left_out: Counter[str] = Counter()
        self.used: set[str] = set()

    def label(self, folder: Path, clips: list[Clip]) -> list[Clip]:
        """The clips of one folder with their labels, and without those that their corpus does not use."""
        absolute = _absolute(folder)
        probes = [f"{absolute}/{clips[index].path.stem}" for index in (0, len(clips) // 2, -1)]
        corpus = next((each for each in CORPORA if any(self._is_of(each, probe) for probe in probes)), None)
        if corpus is None:
            return clips
        labelled = []
        for clip in clips:
            match = corpus.pattern.search(f"{absolute}/{clip.path.stem}")
            if found := self._label_clip(corpus, match, clip) if match else clip:
                labelled.append(found)
        return labelled

    def finish(self) -> None:
        """Name the layout, and note what is left out and what is missing."""
        result = self._result
        if self._found:
            result.layout = format_list(name for name, _ in self._found.most_common())
        result.notes += [
            f"Recordings that are left out ({count:,}): those that {why}." for why, count in self._left_out.items()
        ]
        # Where only a part of a corpus is named, the rest is not missing.
        inside = [each for each in self._transcripts.values() if f"{each.root}/".startswith(f"{self._top}/")]
        if absent := [name for each in inside for name in each.labels if name not in each.used]:
            result.notes.append(
                f"Transcripts with no recording ({len(absent):,}): {format_list(absent, limit=3)}. "
                "If a download is unfinished or not all unpacked, finish it."
            )

    def _is_of(self, corpus: Corpus, path: str) -> bool:
        match = corpus.pattern.search(path)
        return match is not None and (corpus.unmistakable or self._read_transcripts(corpus, match).exists)

    def _label_clip(self, corpus: Corpus, match: re.Match[str], clip: Clip) -> Clip | None:
        groups, transcripts = match.groupdict(), self._read_transcripts(corpus, match)
        name = groups.get("name") or clip.path.stem
        source, label = transcripts.labels.get(name, (None, Label(0, None)))
        transcripts.used.add(name)
        if corpus.unlisted and source is None:
            self._left_out[corpus.unlisted] += 1
            return None
        if corpus.name == "THCHS-30" and self._is_also_in_a_split(transcripts.root, clip):
            self._left_out["are in THCHS-30's train, dev or test folder too"] += 1
            return None
        self._found[corpus.name] += 1
        split = label.split or clip.split
        if groups.get("split") == "evaluation" and match.start("split") > len(self._top):
            split = "val"
        self._result.has_published_splits |= split != clip.split
        speaker = label.speaker or groups.get("speaker", clip.speaker)
        return Clip(
            path=clip.path,
            text=label.text,
            speaker=speaker or None,
            language=label.language,
            phonemes=label.phonemes,
            split=split,
            source=source,
            line=label.line or None,
        )

    def _is_also_in_a_split(self, folder: str, clip: Clip) -> bool:
        """THCHS-30 has every recording in `data`, and a link to it in its split's folder."""
        corpus, _, name = folder.rpartition("/")
        if name != "data" or folder == self._top:
            return False
        return any(os.path.isfile(f"{corpus}/{split}/{clip.path.name}") for split in ("train", "dev", "test"))

    def _read_transcripts(self, corpus: Corpus, match: re.Match[str]) -> _Transcripts:
        root = match.string[: match.start("root")] if corpus.transcripts else ""
        globs = corpus.transcripts.format_map(match.groupdict())
        if (root, globs) in self._transcripts:
            return self._transcripts[root, globs]
        found = self._transcripts[root, globs] = _Transcripts(root)
        folder = Path(f"{root}/")
        for glob in globs.split():
            for path in sorted(folder.glob(glob)) if "*" in glob else [folder / glob]:
                if os.path.isfile(path) and not files.is_system_file(path.name):
                    self.used.add(path.as_posix())
                    found.exists = True
                    if path.as_posix() not in self._read_elsewhere:
                        found.labels |= self._parse(corpus, path)
        if corpus.unlisted and not found.labels:  # Common Voice's lists of splits may hold only a header.
            found.exists = False
        return found

    def _parse(self, corpus: Corpus, path: Path) -> dict[str, tuple[Path, Label]]:
        """A file's labels. What is wrong with it is a warning, since the recordings can be used without text."""
        labels = {}
        try:
            for each in corpus.parse(path, files.read_text(path, max_bytes=fields.MAX_BYTES, error=DataError)):
                if isinstance(each, Problem):
                    self._result.problems.append(dataclasses.replace(each, kind="unreadable-text", severity="warning"))
                else:
                    labels[each[0]] = (path, each[1])
        except DataError as error:
            cause, _, remedy = str(error).removeprefix(str(path)).lstrip(":, ").rstrip(".").rpartition(". ")
            if "--columns" in remedy:
                remedy = "Name that list in place of the folder, with --columns"
            self._result.problems.append(Problem(path, "unreadable-text", "warning", cause, remedy))
        return labels


def find_corpus_folder(transcripts: Path) -> Path | None:
    """The folder of a corpus's recordings, if this file has the name of that corpus's transcripts."""
    for corpus in CORPORA:
        if corpus.transcripts and not corpus.is_list and "{name}" not in corpus.transcripts:
            pattern = re.sub(r"\{\w+\}", "[0-9]+", corpus.transcripts.replace(".", "[.]").replace("*", "[^/]*"))
            if match := re.search(f"/{pattern}$", _absolute(transcripts)):
                return Path(os.path.normpath(transcripts.joinpath(*[".."] * match[0].count("/"))))
    return None


def remove_pause_marks(result: ScanResult) -> None:
    """Take the marks `#1` to `#4` out of the texts, if most have them. In a few, such a mark is a number."""
    sample: Sequence[Clip] = [clip for clip in result.clips[:: len(result.clips) // 200 + 1] if clip.text]
    if 2 * sum(parsers.has_pause_marks(clip.text or "") for clip in sample) > len(sample):
        changed = {
            id(clip): dataclasses.replace(clip, text=parsers.remove_pause_marks(clip.text) or None)
            for clip in result.clips
            if clip.text
        }
        result.problems = [
            dataclasses.replace(problem, clip=changed.get(id(problem.clip), problem.clip))
            for problem in result.problems
        ]
        result.clips = [changed.get(id(clip), clip) for clip in result.clips]
        result.notes.append("The pause marks #1 to #4 are left out of the texts.")


def _absolute(path: Path) -> str:
    return os.path.abspath(path).replace(os.sep, "/").rstrip("/")

"""The word error of speech in a voice's language, whichever that is."""

import difflib
import re
import unicodedata
from collections.abc import Sequence

from torch import Tensor

from dalsegno.data import recognition
from dalsegno.recipes.common import asr, judges
from dalsegno.recipes.vits.phonemes import PhonemeConfig, Phonemizer

# Where espeak-ng calls a language otherwise than Whisper does.
_WHISPER_NAMES = {"cmn": "zh", "nb": "no", "jv": "jw"}
# These put no spaces between words, so their characters are counted.
_UNSPACED = {"ja", "th", "lo", "my", "km", "yue"}
_NUMERAL = re.compile(r"(?<!\w)\d{1,12}(?:[.,]\d{1,6}){0,3}(?!\w)")
# espeak-ng has rules of its own for numerals, so their phonemes differ a little from those of the same words.
_LEAST_RESEMBLANCE = 0.75
_LAX_VOWELS = str.maketrans("ɪʊɛɔ", "iueo")


def whisper_language(config: PhonemeConfig) -> str:
    """The code of a voice's language, such as `en` for espeak-ng's `en-gb-x-rp`."""
    family = re.split(r"[-_+]", config.language.lower().rpartition("/")[2])[0]
    return _WHISPER_NAMES.get(family, family)


class Transcriber:
    """A recogniser by its Hugging Face `name` or folder. The default is wav2vec 2.0 for English, and else Whisper.

    wav2vec 2.0 has no language model, so it does not guess a slurred word from the others as Whisper does.

    Raises:
        ConfigError: It is not installed, cannot be loaded, or lacks the language.
    """

    def __init__(self, language: str, name: str | None = None, device: str = "cpu") -> None:
        self.name = name or (recognition.DEFAULT_CTC_MODEL if language == "en" else asr.DEFAULT_MODEL)
        transformers = recognition.import_transformers("Recognising speech")
        with recognition.loading_errors(f"The recogniser '{self.name}'", "--recognizer"):
            kind = transformers.AutoConfig.from_pretrained(self.name, trust_remote_code=False).model_type
        self._model: asr.SpeechRecognizer | recognition.CtcRecognizer
        if kind == "whisper":
            self._model = asr.SpeechRecognizer(language, self.name, "--recognizer", device)
        else:
            self._model = recognition.CtcRecognizer(self.name, device=device)

    def transcribe(self, wave: Tensor, sample_rate: int) -> str:
        """The text of a mono wave."""
        wave = judges.standardize(wave, sample_rate)
        if isinstance(self._model, asr.SpeechRecognizer):
            return self._model.transcribe([wave], judges.RATE)[0]
        return self._model.decode(self._model.log_probs(wave.numpy()))


class WordComparer:
    """A comparison of texts in which case, punctuation and the way of writing a number or a compound do not count."""

    def __init__(self, config: PhonemeConfig) -> None:
        self._language = whisper_language(config)
        self._phonemizer = Phonemizer(PhonemeConfig(type=config.type, language=config.language), {})

    def count_edits(self, meant: str, heard: str) -> asr.EditCounts:
        """The edits from `meant` to `heard`, with numerals as they are or as the other text's words, if that fits."""
        meant = re.sub("[{}]", " ", meant)  # To the text front end, braces hold a pronunciation.
        meant = _join_compounds(meant, heard)
        heard = _join_compounds(heard, meant)
        candidates = [self._count(meant, heard)]
        if self._language != "zh" and candidates[0].rate:
            candidates.append(self._count(self._spell_numerals(meant, heard), self._spell_numerals(heard, meant)))
        return min(candidates, key=lambda edits: edits.rate)

    def _count(self, meant: str, heard: str) -> asr.EditCounts:
        if self._language in ("en", "zh"):
            return asr.count_word_edits(meant, heard, self._language)
        units = [_split_words(text) for text in (meant, heard)]
        if self._language in _UNSPACED:
            units = [list("".join(words)) for words in units]
        return asr.count_edits(*units)

    def _spell_numerals(self, text: str, other: str) -> str:
        """`text`, with each numeral replaced by the words of `other` that sound more like it than like another."""
        if not _NUMERAL.search(text):
            return text
        words = _split_words(other)
        sounds = [self._sounds(word) for word in words]

        def spell(numeral: re.Match[str]) -> str:
            resemblance, span = max(_best_span(reading, sounds) for reading in self._readings(numeral[0]))
            if resemblance < _LEAST_RESEMBLANCE:
                return numeral[0]
            said = "".join(sounds[span[0] : span[1]])
            rivals = (reading for rival in _similar_numerals(numeral[0]) for reading in self._readings(rival))
            if any(_resemblance(said, reading) > resemblance for reading in rivals):
                return numeral[0]
            return " ".join(words[span[0] : span[1]])

        return _NUMERAL.sub(spell, text)

    def _readings(self, numeral: str) -> tuple[str, str]:
        """As a number, and digit by digit."""
        return self._sounds(numeral), "".join(map(self._sounds, numeral))

    def _sounds(self, word: str) -> str:
        """Its phonemes, without marks of stress and length."""
        phonemes = (each for sentence in self._phonemizer.phonemes(word) for each in sentence)
        letters = "".join(each for each in phonemes if unicodedata.category(each[0]) in ("Ll", "Lo"))
        return letters.translate(_LAX_VOWELS)


def _best_span(reading: str, sounds: Sequence[str]) -> tuple[float, tuple[int, int]]:
    """How much the likest run of words resembles `reading`, from 0 to 1, and where it starts and ends."""
    best = (0.0, (0, 0))
    for start in range(len(sounds)):
        for end in range(start + 1, len(sounds) + 1):
            if len(said := "".join(sounds[start:end])) > 2 * len(reading):
                break
            best = max(best, (_resemblance(said, reading), (start, end)))
    return best


def _resemblance(said: str, reading: str) -> float:
    return difflib.SequenceMatcher(None, said, reading, autojunk=False).ratio()


def _similar_numerals(numeral: str) -> list[str]:
    """Those that are easily heard for it: with one other digit, and 50 for 15 or 15 for 50."""
    places = [place for place, each in enumerate(numeral) if each.isdigit()]
    changed = [f"{numeral[:place]}{digit}{numeral[place + 1 :]}" for place in places for digit in range(10)]
    return [*changed, re.sub(r"1(\d)$", r"\g<1>0", numeral), re.sub(r"(\d)0$", r"1\1", numeral)]


def _join_compounds(text: str, other: str) -> str:
    """`text`, in which "voice mail" or "voice-mail" is one word if `other` has it so and `text` itself does not."""
    compounds = set(_split_words(other)) - set(_split_words(text))

    def join(match: re.Match[str]) -> str:
        return match[1] if (match[1] + match[2]).casefold() in compounds else match[0]

    return re.sub(r"\b([^\W\d_]+)[ -](?=([^\W\d_]+))", join, text)


def _split_words(text: str) -> list[str]:
    """Runs of letters, their marks and digits, in lower case. An apostrophe does not end one."""
    text = re.sub("['’]", "", unicodedata.normalize("NFKC", text).casefold())
    return "".join(each if unicodedata.category(each)[0] in "LMN" else " " for each in text).split()

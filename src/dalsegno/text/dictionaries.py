"""The dictionaries and the model of the `mandarin` extra, behind one interface."""

import functools
from typing import Any

from dalsegno.errors import ConfigError, missing_extra_message
from dalsegno.text.pinyin import to_tone_number

# Where both sources give a reading that is rare or out of date for the character alone.
_DEFAULT_READINGS = {
    "壳": "ke2",
    "钥": "yao4",
    "匙": "chi2",
    "徵": "zheng1",
    "谁": "shei2",
    "嗯": "en4",
    "儿": "er2",
    "不": "bu4",
}


class MandarinDictionaries:
    """The Mandarin resources: pypinyin's characters and phrases, CC-CEDICT's words, jieba, OpenCC and g2pM."""

    def __init__(self) -> None:
        try:
            import g2pM
            import opencc
            import rjieba
            from pypinyin import constants
            from pypinyin_dict.phrase_pinyin_data import cc_cedict
        except ImportError as error:
            raise ConfigError(f"{error}. Reading Chinese characters {missing_extra_message('mandarin')}") from None

        class G2pMWithLogits(g2pM.G2pM):  # type: ignore[misc]
            """A g2pM that keeps its logits."""

            def fc_layer(self, inputs: Any) -> Any:  # Its `predict` keeps only the winner.
                self.logits = super().fc_layer(inputs)
                return self.logits

        self._model, self._jieba = G2pMWithLogits(), rjieba
        self._classes = {
            to_tone_number(name): index for index, name in self._model.idx2class.items() if name[-1].isdigit()
        }
        self._characters, self._phrases = constants.PINYIN_DICT, (constants.PHRASES_DICT, cc_cedict.phrases_dict)
        self._to_simplified, self._from_taiwan = opencc.OpenCC("t2s"), opencc.OpenCC("tw2s")

    def to_simplified(self, text: str) -> str:
        """Convert to simplified characters, one for one."""
        safe = text.encode(errors="replace").decode().replace("\0", "?")
        if (result := self._to_simplified.convert(safe)) == safe:
            return text
        # Taiwan writes 著 for 着 too. Text that is simplified already must not go this way, or 显著 would suffer.
        result = self._from_taiwan.convert(safe)
        if len(result) != len(text):
            result = "".join(self._to_simplified.convert(character)[0] for character in safe)
        return "".join(old if new == "?" or old == "么" else new for old, new in zip(text, result, strict=True))

    def tag_words(self, text: str) -> list[tuple[str, str]]:
        """The words with their parts of speech, in jieba's tags."""
        tagged: list[tuple[str, str]] = self._jieba.tag(text.encode(errors="replace").decode(), hmm=False)
        return tagged

    def readings(self, character: str) -> list[str]:
        """All of a character's readings, the commonest first."""
        return [to_tone_number(each) for each in self._characters.get(ord(character), "").split(",") if each]

    def default_reading(self, character: str) -> str | None:
        """A character's reading when nothing else is known."""
        listed = self._model.cedict.get(character, ())
        if (
            character not in _DEFAULT_READINGS
            and len(listed) == 1
            and to_tone_number(listed[0]) in self.readings(character)
        ):
            return to_tone_number(listed[0])
        return _DEFAULT_READINGS.get(character) or next(iter(self.readings(character)), None)

    def word_readings(self, word: str) -> list[list[list[str]] | None]:
        """From pypinyin and from CC-CEDICT: for each character of the word, its readings there."""
        found = (phrases.get(word, ()) for phrases in self._phrases)
        return [
            [list(map(to_tone_number, each)) for each in entry] if len(entry) == len(word) else None for entry in found
        ]

    def is_word(self, word: str) -> bool:
        """Whether a dictionary has it."""
        return any(word in phrases for phrases in self._phrases)

    def polyphone_logits(self, text: str) -> dict[int, dict[str, float]]:
        """For the index of each polyphone, g2pM's logit for each of its readings.

        It was not trained on them all. A character for which its first choice is another's reading is left out.
        """
        import numpy as np

        model = self._model
        indices = [index for index, each in enumerate(text) if len(model.cedict.get(each, ())) > 1]
        if not indices:
            return {}
        ids = [model.char2idx.get(each, model.char2idx["<UNK>"]) for each in f"시{text}끝"]  # Its start and end marks.
        model.predict(np.array([ids]), [index + 1 for index in indices])
        result = {}
        for index, row in zip(indices, model.logits, strict=True):
            options = [name for name in map(to_tone_number, model.cedict[text[index]]) if name in self._classes]
            if row.argmax() in [self._classes[name] for name in options]:
                result[index] = {name: float(row[self._classes[name]]) for name in options}
        return result


@functools.cache
def load() -> MandarinDictionaries:
    """Load the dictionaries, which takes about a second the first time."""
    return MandarinDictionaries()

"""The dictionaries and the model of the `mandarin` extra, behind one face."""

import functools
from typing import Any

from dalsegno.errors import ConfigError, extra_needed
from dalsegno.text.pinyin import numbered

# Where both sources give a reading that is rare or out of date for the character alone.
_USUAL = {"壳": "ke2", "钥": "yao4", "匙": "chi2", "徵": "zheng1", "谁": "shei2", "嗯": "en4", "儿": "er2", "不": "bu4"}


class Dictionaries:
    """pypinyin's characters and phrases, CC-CEDICT's words, jieba's word boundaries, OpenCC and g2pM."""

    def __init__(self) -> None:
        try:
            import g2pM
            import opencc
            import rjieba
            from pypinyin import constants
            from pypinyin_dict.phrase_pinyin_data import cc_cedict
        except ImportError as error:
            raise ConfigError(f"{error}. Reading Chinese characters {extra_needed('mandarin')}") from None

        class Scorer(g2pM.G2pM):  # type: ignore[misc]
            def fc_layer(self, inputs: Any) -> Any:  # Its `predict` keeps only the winner.
                self.scores = super().fc_layer(inputs)
                return self.scores

        self._model, self._jieba = Scorer(), rjieba
        self._classes = {numbered(name): index for index, name in self._model.idx2class.items() if name[-1].isdigit()}
        self._characters, self._phrases = constants.PINYIN_DICT, (constants.PHRASES_DICT, cc_cedict.phrases_dict)
        self._to_simplified, self._from_taiwan = opencc.OpenCC("t2s"), opencc.OpenCC("tw2s")

    def simplified(self, text: str) -> str:
        """Character for character."""
        safe = text.encode(errors="replace").decode().replace("\0", "?")
        if (result := self._to_simplified.convert(safe)) == safe:
            return text
        # Taiwan writes 著 for 着 too. Text that is simplified already must not go this way, or 显著 would suffer.
        result = self._from_taiwan.convert(safe)
        if len(result) != len(text):
            result = "".join(self._to_simplified.convert(character)[0] for character in safe)
        return "".join(old if new == "?" or old == "么" else new for old, new in zip(text, result, strict=True))

    def words(self, text: str) -> list[tuple[str, str]]:
        """The words with their parts of speech, in jieba's tags."""
        tagged: list[tuple[str, str]] = self._jieba.tag(text.encode(errors="replace").decode(), hmm=False)
        return tagged

    def readings(self, character: str) -> list[str]:
        """All that it has, the commonest first."""
        return [numbered(each) for each in self._characters.get(ord(character), "").split(",") if each]

    def usual(self, character: str) -> str | None:
        """Its reading when nothing else is known."""
        listed = self._model.cedict.get(character, ())
        if character not in _USUAL and len(listed) == 1 and numbered(listed[0]) in self.readings(character):
            return numbered(listed[0])
        return _USUAL.get(character) or next(iter(self.readings(character)), None)

    def entries(self, word: str) -> list[list[list[str]] | None]:
        """From pypinyin and from CC-CEDICT: for each character of the word, its readings there."""
        found = (phrases.get(word, ()) for phrases in self._phrases)
        return [[list(map(numbered, each)) for each in entry] if len(entry) == len(word) else None for entry in found]

    def is_word(self, word: str) -> bool:
        """Whether a dictionary has it."""
        return any(word in phrases for phrases in self._phrases)

    def scores(self, text: str) -> dict[int, dict[str, float]]:
        """For the place of each polyphone, g2pM's logit for each of its readings.

        It was not trained on them all. A character for which its first choice is another's reading is left out.
        """
        import numpy as np

        model = self._model
        places = [place for place, each in enumerate(text) if len(model.cedict.get(each, ())) > 1]
        if not places:
            return {}
        ids = [model.char2idx.get(each, model.char2idx["<UNK>"]) for each in f"시{text}끝"]  # Its start and end marks.
        model.predict(np.array([ids]), [place + 1 for place in places])
        result = {}
        for place, row in zip(places, model.scores, strict=True):
            options = [name for name in map(numbered, model.cedict[text[place]]) if name in self._classes]
            if row.argmax() in [self._classes[name] for name in options]:
                result[place] = {name: float(row[self._classes[name]]) for name in options}
        return result


@functools.cache
def load() -> Dictionaries:
    """They take about a second, once."""
    return Dictionaries()

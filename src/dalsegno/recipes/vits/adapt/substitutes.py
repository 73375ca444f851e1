"""Stand-ins for the phonemes that a base voice never heard, and would speak as noise."""

from collections.abc import Mapping, Sequence

from torch import Tensor

# Each group of phonemes, with the common ones that sound most like them, the nearest first.
_SIMILAR = {
    "a": "ɑæɐ",
    "æ": "aɛ",
    "ɑ": "aɒ",
    "ɐʌ": "aə",
    "ɒ": "ɔɑo",
    "o": "ɒɔ",
    "ɔ": "oɒ",
    "e": "ɛ",
    "ɛε": "e",
    "ɪɨᵻ": "ɪi",
    "ʊɯʉ": "ʊu",
    "yʏ": "yʏuʊ",
    "øœɶ": "øœɜe",
    "əɜɚɘɵɤɞ": "əɜɐe",
    "ɾ": "rɹd",
    "rɹɻɽɺʀʁ": "rɾɹʁ",
    "βɓʙ": "bv",
    "ɸ": "f",
    "ʋⱱ": "vw",
    "wʍɰ": "wvu",
    "θ": "sf",
    "ðɖɗ": "d",
    "ʈ": "t",
    "cq": "k",
    "gɣɢɠɟ": "ɡ",
    "xχçħɦh": "hxk",
    "ɕʂ": "ʃs",
    "ʑʐʒ": "ʒʃz",
    "ʝʎɥ": "ji",
    "ɲɳŋɴ": "n",
    "ɱ": "m",
    "ɫɭɬɮʟ": "l",
}
_UNTRAINED, _TRAINED = 1.25, 1.5  # An embedding's norm, over the median of all.


def find_substitutes(embeddings: Tensor, id_map: Mapping[str, Sequence[int]]) -> dict[str, str]:
    """Each phoneme whose embedding was never trained, with a similar one whose embedding was.

    No language uses half of Piper's ids, and weight decay shrinks the unused rows alike, so the median row is one of
    those. A voice that was trained too briefly for that to show gets no substitutes.
    """
    norms = embeddings.norm(dim=1)
    sizes = {phoneme: float(norms[ids[0]] / norms.median()) for phoneme, ids in id_map.items() if len(ids) == 1}
    substitutes = {}
    for group, candidates in _SIMILAR.items():
        trained = [each for each in candidates if sizes.get(each, 0) > _TRAINED]
        for phoneme in group:
            if trained and phoneme in sizes and sizes[phoneme] <= _UNTRAINED:
                substitutes[phoneme] = trained[0]
    return substitutes

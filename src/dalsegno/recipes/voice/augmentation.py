"""Content as another speaker would have given it, so that the synthesiser learns to take the voice from `speaker`.

Content features betray who speaks. A network that only ever rebuilds a clip from its own features reads the voice
there, and converts little. So in training, frames are swapped for their nearest ones among another speaker's.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor
from torch.nn import functional

_MAX_FRAMES_PER_SPEAKER, _MAX_FRAMES = 4096, 2**16
_KEY_WIDTH = 128


class ContentAugmenter:
    """An augmentation that replaces content frames with their nearest neighbours among another speaker's.

    It holds an even sample of each speaker's frames. That depends on the data alone, so each rank builds its own.

    Args:
        contents: Each clip's speaker and its content `[frames, width]`.
        frames: About how many each speaker has in all.
    """

    def __init__(
        self, contents: Iterable[tuple[int, Tensor]], frames: Mapping[int, float], device: torch.device
    ) -> None:
        limit, parts, seen = min(_MAX_FRAMES_PER_SPEAKER, _MAX_FRAMES / len(frames)), defaultdict(list), Counter[int]()
        for speaker, content in contents:
            stride = int(frames[speaker] / limit) + 1
            parts[speaker].append(content[-seen[speaker] % stride :: stride].clone())
            seen[speaker] += len(content)
        kept = {speaker: torch.cat(each) for speaker, each in parts.items()}
        # Frames are compared less their speaker's mean, along the main axes, with the strongest of those toned down.
        variances, axes = torch.linalg.eigh(sum(each.float().T.cov(correction=0) for each in kept.values()))
        self._axes = (axes * variances.clamp_min(1e-6) ** -0.25)[:, -_KEY_WIDTH:].to(device)
        self._frames = {speaker: each.to(device) for speaker, each in kept.items()}
        self._means = {speaker: each.float().mean(0) for speaker, each in self._frames.items()}
        self._keys = {speaker: self._search_key(each, speaker) for speaker, each in self._frames.items()}

    def __call__(self, content: Tensor, speakers: Tensor, probability: float) -> Tensor:
        """`[batch, frames, width]`, with each item, by `probability`, as a random other speaker has it."""
        result = content.clone()
        for item, (own, draw) in enumerate(zip(speakers.tolist(), torch.rand(len(content)).tolist(), strict=True)):
            if draw < probability and (others := [speaker for speaker in self._frames if speaker != own]):
                other = others[int(draw / probability * len(others))]
                nearest = (self._search_key(content[item], own) @ self._keys[other].T).argmax(1)
                result[item] = self._frames[other][nearest]
        return result

    def _search_key(self, content: Tensor, speaker: int) -> Tensor:
        return functional.normalize((content.float() - self._means[speaker]) @ self._axes, dim=1)

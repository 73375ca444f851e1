"""Noise, hum, reverberation, abrupt ends and long pauses, each judged against the speaker's other clips."""

from collections.abc import Iterator, Sequence

from dalsegno.data.audio_stats import AudioStats
from dalsegno.data.check_report import CheckedClip
from dalsegno.data.clips import Problem
from dalsegno.data.quartiles import Quartiles, group_with_peers
from dalsegno.data.signal_quality import SignalQuality

# Levels in dB against the speech, below which a sound does no harm however unusual it is.
_HUM_DB, _HIGH_NOISE_DB, _LOW_NOISE_DB, _EDGE_DB = -45, -52, -42, -30
_NOISE_MARGIN_DB = 12
_NO_SPEECH_DB = -10
_NOISY_CORPUS_DB = -20
_STEADY_DB = 3
_DECAY_DB, _DECAY_SHARE = 16, 0.65
_PAUSE_SECONDS = 1.2

_REMEDIES = {
    "no-speech": "Listen to it, and remove it if nobody speaks",
    "hum": "Filter it out, or remove the clip",
    "hiss": "Reduce the noise, or remove the clip",
    "background": "Listen for music or other sounds, and remove the clip if there are any",
    "reverberation": "Record it again in the same room as the rest, or remove it",
    "cut-off": "Cut it again from its source with a pause at each end, or remove it",
    "long-pause": "Shorten the pause, or split the clip there",
}


def check_signals(items: Sequence[CheckedClip[AudioStats]]) -> Iterator[Problem]:
    """A warning for each way in which a clip is clearly worse than its speaker's others."""
    for group, peers in group_with_peers([item for item in items if item.stats.quality]):
        columns = zip(*(item.stats.quality for item in peers if item.stats.quality), strict=True)
        norms = dict(zip(SignalQuality._fields, map(Quartiles.of, columns), strict=True))
        for clip, stats in group:
            assert stats.quality
            for kind, cause in _find_faults(stats.quality, norms):
                yield Problem.for_clip(clip, kind, "warning", cause, _REMEDIES[kind])


def describe_shared_faults(items: Sequence[CheckedClip[AudioStats]]) -> Iterator[str]:
    """A note on each fault that most clips have, and for which no single clip is therefore blamed."""
    qualities = [item.stats.quality for item in items if item.stats.quality]
    humming = [each for each in qualities if _has_hum(each)]
    noisy = [each for each in qualities if _NOISY_CORPUS_DB < each.noise < _NO_SPEECH_DB and _is_steady(each)]
    if 2 * len(humming) > len(qualities):
        level = Quartiles.of([each.hum for each in humming]).median
        yield f"Most clips have mains hum, about {-level:.0f} dB below the speech. A model would learn it."
    if 2 * len(noisy) > len(qualities):
        level = Quartiles.of([each.noise for each in noisy]).median
        yield f"Most clips have steady noise, about {-level:.0f} dB below the speech. A model would learn it."


def _has_hum(quality: SignalQuality) -> bool:
    """A tone that is nearly all of the sound is a held note."""
    return _HUM_DB < quality.hum < -6


def _is_steady(quality: SignalQuality) -> bool:
    return quality.high_noise_spread < _STEADY_DB


def _find_faults(quality: SignalQuality, norms: dict[str, Quartiles]) -> Iterator[tuple[str, str]]:
    """Kinds and causes. Added sound also fills the ends and the decays, so those are judged only without it."""
    if added := _find_added_sound(quality, norms):
        yield added
    else:
        decay = norms["decay"]
        if quality.decay < min(_DECAY_DB, decay.lower_limit((1 - _DECAY_SHARE) * decay.median)):
            falls = f"by {quality.decay:.0f} dB in 48 ms, and in most clips by {decay.median:.0f} dB"
            yield "reverberation", f"its sounds die away slowly: {falls}"
        for edge, level in (("start", quality.start), ("end", quality.end)):
            if level > max(_EDGE_DB, norms[edge].upper_limit(20)):
                levels = f"{level:+.0f} dB against its speech, and most clips at {norms[edge].median:+.0f} dB"
                yield "cut-off", f"it {edge}s in the middle of a sound, at {levels}"
    if quality.pause > max(_PAUSE_SECONDS, norms["pause"].upper_limit(0.7)):
        yield "long-pause", f"it has a pause of {quality.pause:.1f} s inside"


def _find_added_sound(quality: SignalQuality, norms: dict[str, Quartiles]) -> tuple[str, str] | None:
    level = f"{-quality.noise:.0f} dB below the speech, and in most clips {-norms['noise'].median:.0f} dB"
    if quality.noise > max(_NO_SPEECH_DB, norms["noise"].median + 12):
        return "no-speech", "its level hardly changes, as in noise or music"
    if _has_hum(quality) and quality.hum > norms["hum"].high + 10:
        return "hum", f"it has a hum of {quality.mains:.0f} Hz, {-quality.hum:.0f} dB below the speech"
    is_broadband = _is_steady(quality) and quality.high_noise > quality.low_noise - 10
    if is_broadband and quality.high_noise > max(_HIGH_NOISE_DB, norms["high_noise"].high + _NOISE_MARGIN_DB):
        return "hiss", f"its noise is {level}"
    is_at_an_end = max(quality.start, quality.end) > quality.noise - 10  # If not, the speech merely has no pause.
    if is_at_an_end and quality.low_noise > max(_LOW_NOISE_DB, norms["low_noise"].high + _NOISE_MARGIN_DB):
        return "background", f"something sounds through its pauses, {level}"
    return None

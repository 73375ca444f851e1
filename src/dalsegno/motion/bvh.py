"""Reading and writing BVH files."""

import decimal
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dalsegno import files
from dalsegno.errors import DataError
from dalsegno.motion.animation import Animation
from dalsegno.motion.skeleton import CHANNELS, Floats, Skeleton

SUFFIX = ".bvh"
MAX_BYTES = 2**29
MAX_JOINTS = 4096
MAX_PLACES = 2**25  # Frames times joints. A joint without channels costs memory, and no bytes in the file.
_LARGEST = 1e12
_SCALES = ("Xscale", "Yscale", "Zscale")
_KNOWN = {name.lower(): name for name in (*CHANNELS, *_SCALES)}
_WORD = re.compile(r"[{}:]|[^\s{}:]+")
_AGAIN = "Export it again"


class BVHFault(DataError):
    """A file that is refused, with the parts of the message for `check`."""

    def __init__(self, path: Path, line: int, kind: str, cause: str, remedy: str) -> None:
        super().__init__(f"{path}, line {line}: {cause}. {remedy}.")
        self.path, self.line, self.kind, self.cause, self.remedy = path, line, kind, cause, remedy

    def __reduce__(self) -> tuple[type[DataError], tuple[str]]:
        return DataError, (str(self),)  # So that it can leave a worker process.


def load(path: files.StrPath) -> Animation:
    """Read a BVH file. Each joint keeps its own channels and their order.

    Raises:
        DataError: The file is missing, cut short or inconsistent. The message has the line.
    """
    return parse(files.read_text(Path(path), max_bytes=MAX_BYTES, error=DataError), Path(path))


def save(path: files.StrPath, animation: Animation) -> None:
    """Write a BVH file. Missing folders are made, and a failure leaves an older file as it was."""
    path = Path(path)
    decimals = max(6, int(8 - np.log10(animation.skeleton.height)))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(path) as draft, draft.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(f"{line}\n" for line in _hierarchy(animation.skeleton, decimals))
            file.write(f"MOTION\nFrames: {len(animation)}\nFrame Time: {1 / animation.frame_rate:.10f}\n")
            np.savetxt(file, animation.values, f"%.{decimals}f")
    except OSError as error:
        raise DataError(f"{path} cannot be written: {error.strerror}. Check the folder and the free space.") from error


def parse(text: str, path: Path) -> Animation:
    """`path` is for messages."""
    lines = text.rstrip("\0\x1a").split("\n")
    header = _Header(lines, path)
    skeleton, kept = header.skeleton()
    header.expect("MOTION", "Frames", ":")
    frames = header.number("the number of frames")
    if frames < 1 or frames != int(frames):
        raise header.fault(f"it declares {frames:g} frames", kind="empty" if frames == 0 else "unreadable")
    if frames > (most := MAX_PLACES // len(skeleton.names)):
        cause = f"it declares {frames:,.0f} frames, and the limit for this skeleton is {most:,}"
        raise header.fault(cause, "Cut it into parts, or correct the number after 'Frames:'")
    header.expect("Frame", "Time", ":")
    written = header.next
    if (seconds := header.number("the frame time")) < 1 / _LARGEST:
        raise header.fault(f"its frame time is {seconds:g}", "Set it to the seconds between frames", "frame-time")
    if header.next and header.next_line == header.line:
        raise header.fault(f"'{header.next[:30]}' follows the frame time")
    values = _frames(lines, header.line, int(frames), kept, path)
    return Animation(skeleton, _absolute(skeleton, values), _rate(seconds, written))


class _Header:
    """The words before the frames, one at a time. `line` is that of the last word taken."""

    def __init__(self, lines: list[str], path: Path) -> None:
        self._lines, self._path = lines, path
        self._words = ((number, word) for number, line in enumerate(lines, 1) for word in _WORD.finditer(line))
        self.next, self.line, self.next_line, self._column = "", 1, 1, 0
        self._advance()

    def skeleton(self) -> tuple[Skeleton, list[bool]]:
        """Also, for each column of the frames, whether it is kept: scales are not."""
        title = itertools.takewhile(lambda line: not re.match(r"(?i)\W*HIERARCHY\s*($|ROOT)", line), self._lines[:100])
        if (skipped := len(list(title))) == len(self._lines[:100]):
            raise self.fault("it does not begin with HIERARCHY", "Check that it is a BVH file")
        while self.next_line <= skipped or not self.next.upper().endswith("HIERARCHY"):
            self._take("HIERARCHY")
        self._advance()
        self.expect("ROOT")
        names, parents, ancestors = [self._name()], [-1], [0]
        offsets: dict[int, list[float]] = {}
        channels: dict[int, list[str]] = {}
        while ancestors:
            joint, word = ancestors[-1], self._take(f"the }} of '{names[ancestors[-1]]}'")
            if word.upper() == "OFFSET" and joint not in offsets:
                offsets[joint] = [self.number("one of the 3 numbers of an OFFSET") for _ in range(3)]
            elif word.upper() == "CHANNELS" and joint not in channels and joint == len(names) - 1:
                channels[joint] = self._channels()
            elif word.upper() in ("JOINT", "END", "ENDSITE"):
                if len(names) == MAX_JOINTS:
                    raise self.fault(f"it has over {MAX_JOINTS:,} joints", "Export one skeleton")
                name = self._name()
                ancestors.append(len(names))
                names.append(name if word.upper() == "JOINT" else f"{names[joint][:200]}_end")
                parents.append(joint)
            elif word != "}":
                raise self.fault(f"'{word[:30]}' is out of place in the joint '{names[joint]}'")
            elif ancestors.pop() not in offsets:
                raise self.fault(f"the joint '{names[joint]}' has no OFFSET")
        if self.next.upper() == "ROOT":
            self._advance()
            raise self.fault("it has a second ROOT", "Export each skeleton to a file of its own")
        listed = [channels.get(joint, []) for joint in range(len(names))]
        own = tuple(tuple(name for name in each if name in CHANNELS) for each in listed)
        if not any(own):
            raise self.fault("no joint has CHANNELS")
        places = tuple(tuple(offsets[joint]) for joint in range(len(names)))
        kept = [name in CHANNELS for each in listed for name in each]
        return Skeleton(tuple(names), tuple(parents), places, own), kept

    def expect(self, *words: str) -> None:
        for word in words:
            if word == ":" != self.next:
                continue
            if (found := self._take(word)).lower() != word.lower():
                raise self.fault(f"'{found[:30]}' stands where {word} should")

    def number(self, what: str) -> float:
        word = self._take(what)
        if (value := _number(word)) is None:
            raise self.fault(f"'{word[:30]}' stands where {what} should")
        return value

    def fault(self, cause: str, remedy: str = _AGAIN, kind: str = "unreadable") -> BVHFault:
        return BVHFault(self._path, self.line, kind, cause, remedy)

    def _name(self) -> str:
        """All up to the brace or the line's end: names hold spaces and colons."""
        line, first, last = self.line, self._column, self._column
        while self.next not in ("{", "") and self.next_line == line:
            last = self._column + len(self.next)
            self._advance()
        self.expect("{")
        return self._lines[line - 1][first:last]

    def _channels(self) -> list[str]:
        count, found = self.number("the number of CHANNELS"), list[str]()
        while self.next.lower() in _KNOWN and len(found) <= len(_KNOWN):
            found.append(_KNOWN[self._take("a channel").lower()])
        if len(found) < count and (not self.next or self.next_line == self.line):
            word = self._take("a channel")
            raise self.fault(f"'{word[:30]}' is no channel; those are {', '.join(CHANNELS)}")
        if len(found) != count:
            raise self.fault(f"it declares {count:g} channels, and lists {len(found)}")
        if len(set(found)) < count:
            raise self.fault(f"it lists {Counter(found).most_common(1)[0][0]} twice")
        return found

    def _take(self, wanted: str) -> str:
        if not (word := self.next):
            raise self.fault(f"it ends before {wanted}", "Copy or export it again", "truncated")
        self._advance()
        return word

    def _advance(self) -> None:
        self.line = self.next_line
        self.next_line, word = next(self._words, (self.line, None))
        self.next, self._column = (word[0], word.start()) if word else ("", 0)


def _number(word: str) -> float | None:
    """Programs that follow the system's locale write a decimal comma."""
    try:
        value = float(word.replace(",", "."))
    except ValueError:
        return None
    return value if abs(value) <= _LARGEST else None


def _frames(lines: list[str], skipped: int, count: int, kept: list[bool], path: Path) -> Floats:
    rows = [(number, line) for number, line in enumerate(lines[skipped:], skipped + 1) if line.strip()]
    parsed = []
    for number, line in rows[:count]:
        words = line.replace(",", ".").split()
        if len(words) != len(kept):
            kind = "truncated" if number == rows[-1][0] and len(words) < len(kept) else "unreadable"
            cause = f"the frame has {len(words):,} values, and the joints have {len(kept):,} channels"
            raise BVHFault(path, number, kind, cause, "Copy or export it again, with spaces between the values")
        try:
            row = np.array(words, np.float64)
        except ValueError:
            row = np.array([np.nan])
        if not np.abs(row).max() <= _LARGEST:
            word = next((word for word in line.split() if _number(word) is None), line)
            raise BVHFault(path, number, "unreadable", f"'{word[:30]}' is no usable number", "Repair that frame")
        parsed.append(row)
    if len(rows) < count:
        cause = f"it ends after {len(rows):,} of its {count:,} frames"
        remedy = "Copy or export it again, or correct the number after 'Frames:'"
        raise BVHFault(path, rows[-1][0] if rows else skipped, "truncated", cause, remedy)
    if len(rows) > count:
        cause = f"it declares {count:,} frames, and has {len(rows):,} lines of them"
        raise BVHFault(path, rows[count][0], "unreadable", cause, "Correct the number after 'Frames:'")
    if _is_cut_in_last_number(lines[-1]):
        raise BVHFault(path, len(lines), "truncated", "it ends within a number", "Copy or export it again")
    values = np.array(parsed)
    if len(scaled := np.flatnonzero((np.abs(values[:, ~np.array(kept)] - 1) > 1e-4).any(1))):
        raise BVHFault(path, rows[scaled[0]][0], "unreadable", "a joint is scaled", "Export it without scale channels")
    return values[:, kept]


def _is_cut_in_last_number(line: str) -> bool:
    """No line end follows it, and it has fewer decimals than all the others on its line agree on."""
    decimals = [len(word.replace(",", ".").partition(".")[2]) for word in line.split()]
    return len(decimals) > 3 and not line[-1].isspace() and len(set(decimals[:-1])) == 1 and decimals[-1] < decimals[0]


def _absolute(skeleton: Skeleton, values: Floats) -> Floats:
    """Most programs write a joint's whole position, and MakeHuman what is added to its offset.

    Taken the usual way, such a file's bones would have next to no length.
    """
    owners = [(joint, name) for joint, own in enumerate(skeleton.channels) for name in own]
    moved = np.array([name.endswith("position") for _, name in owners])
    offsets = moved * [skeleton.offsets[joint]["XYZ".index(name[0])] for joint, name in owners]
    bones = moved & [joint > 0 for joint, _ in owners]
    is_added = np.abs(values[0, bones]).sum() < 0.1 * np.abs(offsets[bones]).sum()
    return values + offsets if is_added else values


def _rate(seconds: float, written: str) -> float:
    """A whole number where the frame time is one cut off, as `.0083333` is 120."""
    last_digit = 10.0 ** int(decimal.Decimal(written.replace(",", ".")).as_tuple().exponent)
    whole = round(1 / seconds)
    return whole if whole and abs(1 / whole - seconds) < min(last_digit, seconds / 200) else 1 / seconds


def _hierarchy(skeleton: Skeleton, decimals: int) -> Iterator[str]:
    yield "HIERARCHY"
    ancestors: list[int] = []
    branches = set(skeleton.parents)
    for joint, parent in enumerate([*skeleton.parents, -1]):
        while ancestors and ancestors[-1] != parent:
            ancestors.pop()
            yield "\t" * len(ancestors) + "}"
        if joint == len(skeleton.names):
            return
        name, own, indent = skeleton.names[joint], skeleton.channels[joint], "\t" * len(ancestors)
        is_end = joint and not own and joint not in branches and name == f"{skeleton.names[parent][:200]}_end"
        name = re.sub(r"[{\n\r]", "_", name)
        yield indent + ("End Site" if is_end else f"{'JOINT' if joint else 'ROOT'} {name}")
        yield indent + "{"
        yield f"{indent}\tOFFSET {' '.join(f'{value:.{decimals}f}' for value in skeleton.offsets[joint])}"
        if not is_end:
            yield f"{indent}\t{' '.join(['CHANNELS', str(len(own)), *own])}"
        ancestors.append(joint)

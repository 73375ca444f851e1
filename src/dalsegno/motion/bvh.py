"""Reading and writing BVH files."""

import decimal
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dalsegno import files
from dalsegno.errors import DataError, os_error_remedy
from dalsegno.motion.animation import Animation
from dalsegno.motion.skeleton import CHANNELS, Floats, Skeleton

SUFFIX = ".bvh"
MAX_BYTES = 2**29
MAX_JOINTS = 4096
MAX_JOINT_FRAMES = 2**25  # Frames times joints. A joint without channels costs memory, and no bytes in the file.
SET_FRAMES = "Correct the number after 'Frames:', or delete the lines that are not meant"
_MAX_VALUE = 1e12
_SCALES = ("Xscale", "Yscale", "Zscale")
_KNOWN = {name.lower(): name for name in (*CHANNELS, *_SCALES)}
_WORD = re.compile(r"[{}:]|[^\s{}:]+")
_DEFAULT_REMEDY = "Export it again"


class BVHError(DataError):
    """The error for a BVH file that is refused, with the parts of the message for `check`."""

    def __init__(self, path: Path, line: int, kind: str, cause: str, remedy: str) -> None:
        super().__init__(f"{path}, line {line}: {cause}. {remedy}.")
        self.path, self.line, self.kind, self.cause, self.remedy = path, line, kind, cause, remedy

    def __reduce__(self) -> tuple[type[DataError], tuple[str]]:
        return DataError, (str(self),)  # So that it can leave a worker process.


class BVHFile(NamedTuple):
    """A parsed BVH file. Some exporters declare fewer frames than they write, and `animation` has them all."""

    animation: Animation
    declared_frames: int


def load(path: files.StrPath) -> Animation:
    """Read a BVH file. Each joint keeps its own channels and their order.

    Frames beyond the declared number are read too, with a warning.

    Args:
        path: The file to read.

    Raises:
        DataError: The file is missing, cut short or inconsistent. The message has the line.
    """
    animation, declared = read(Path(path))
    if len(animation) > declared:
        warnings.warn(f"{path}: {describe_extra_frames(declared, len(animation))}. {SET_FRAMES}.", stacklevel=2)
    return animation


def read(path: Path) -> BVHFile:
    """Read a BVH file without a warning."""
    return parse(files.read_text(path, max_bytes=MAX_BYTES, error=DataError), path)


def describe_extra_frames(declared: int, found: int) -> str:
    """The cause for a warning about a file that has more frames than it declares."""
    return f"it has {found:,} frames and declares {declared:,}; all of them are used"


def save(path: files.StrPath, animation: Animation) -> None:
    """Write a BVH file. Missing folders are made, and a failure leaves an older file as it was.

    Args:
        path: The file to write.
        animation: The skeleton and its motion.
    """
    path = Path(path)
    decimals = max(6, int(8 - np.log10(animation.skeleton.height)))
    try:
        files.make_folder(path.parent)
        with files.atomic_write(path) as temp, temp.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(f"{line}\n" for line in _format_hierarchy(animation.skeleton, decimals))
            file.write(f"MOTION\nFrames: {len(animation)}\nFrame Time: {1 / animation.frame_rate:.10f}\n")
            np.savetxt(file, animation.values, f"%.{decimals}f")
    except OSError as error:
        raise DataError(f"{path} cannot be written: {error.strerror}. {os_error_remedy(error)}.") from error


def parse(text: str, path: Path) -> BVHFile:
    """Parse the text of a BVH file. `path` is only for messages."""
    lines = text.rstrip("\0\x1a").split("\n")
    header = _HeaderParser(lines, path)
    skeleton, kept = header.read_skeleton()
    header.expect("MOTION", "Frames", ":")
    frames = header.read_number("the number of frames")
    if frames < 1 or frames != int(frames):
        raise header.error(f"it declares {frames:g} frames", kind="empty" if frames == 0 else "unreadable")
    if frames > (most := MAX_JOINT_FRAMES // len(skeleton.names)):
        cause = f"it declares {frames:,.0f} frames, and the limit for this skeleton is {most:,}"
        raise header.error(cause, "Cut it into parts, or correct the number after 'Frames:'")
    header.expect("Frame", "Time", ":")
    frame_time_text = header.next
    if (seconds := header.read_number("the frame time")) < 1 / _MAX_VALUE:
        raise header.error(f"its frame time is {seconds:g}", "Set it to the seconds between frames", "frame-time")
    if header.next and header.next_line == header.line:
        raise header.error(f"'{header.next[:30]}' follows the frame time")
    values = _to_absolute_positions(skeleton, _parse_frames(lines, header.line, int(frames), most, kept, path))
    return BVHFile(Animation(skeleton, values, _frame_rate(seconds, frame_time_text)), int(frames))


class _HeaderParser:
    """A parser that takes the words before the frames one at a time. `line` is that of the last word taken."""

    def __init__(self, lines: list[str], path: Path) -> None:
        self._lines, self._path = lines, path
        self._words = ((number, word) for number, line in enumerate(lines, 1) for word in _WORD.finditer(line))
        self.next, self.line, self.next_line, self._column = "", 1, 1, 0
        self._advance()

    def read_skeleton(self) -> tuple[Skeleton, list[bool]]:
        """Parse the hierarchy. Also return whether each column of the frames is kept: scales are not."""
        title = itertools.takewhile(lambda line: not re.match(r"(?i)\W*HIERARCHY\s*($|ROOT)", line), self._lines[:100])
        if (skipped := len(list(title))) == len(self._lines[:100]):
            raise self.error("it does not begin with HIERARCHY", "Check that it is a BVH file")
        while self.next_line <= skipped or not self.next.upper().endswith("HIERARCHY"):
            self._take("HIERARCHY")
        self._advance()
        self.expect("ROOT")
        names, parents, ancestors = [self._read_name()], [-1], [0]
        offsets: dict[int, list[float]] = {}
        channels: dict[int, list[str]] = {}
        while ancestors:
            joint, word = ancestors[-1], self._take(f"the }} of '{names[ancestors[-1]]}'")
            if word.upper() == "OFFSET" and joint not in offsets:
                offsets[joint] = [self.read_number("one of the 3 numbers of an OFFSET") for _ in range(3)]
            elif word.upper() == "CHANNELS" and joint not in channels and joint == len(names) - 1:
                channels[joint] = self._read_channels()
            elif word.upper() in ("JOINT", "END", "ENDSITE"):
                if len(names) == MAX_JOINTS:
                    raise self.error(f"it has over {MAX_JOINTS:,} joints", "Export one skeleton")
                name = self._read_name()
                ancestors.append(len(names))
                names.append(name if word.upper() == "JOINT" else f"{names[joint][:200]}_end")
                parents.append(joint)
            elif word != "}":
                raise self.error(f"'{word[:30]}' is out of place in the joint '{names[joint]}'")
            elif ancestors.pop() not in offsets:
                raise self.error(f"the joint '{names[joint]}' has no OFFSET")
        if self.next.upper() == "ROOT":
            self._advance()
            raise self.error("it has a second ROOT", "Export each skeleton to a file of its own")
        listed = [channels.get(joint, []) for joint in range(len(names))]
        own = tuple(tuple(name for name in each if name in CHANNELS) for each in listed)
        if not any(own):
            raise self.error("no joint has CHANNELS")
        joint_offsets = tuple(tuple(offsets[joint]) for joint in range(len(names)))
        kept = [name in CHANNELS for each in listed for name in each]
        return Skeleton(tuple(names), tuple(parents), joint_offsets, own), kept

    def expect(self, *words: str) -> None:
        for word in words:
            if word == ":" and self.next != ":":
                continue
            if (found := self._take(word)).lower() != word.lower():
                raise self.error(f"'{found[:30]}' stands where {word} should")

    def read_number(self, what: str) -> float:
        word = self._take(what)
        if (value := _parse_number(word)) is None:
            raise self.error(f"'{word[:30]}' stands where {what} should")
        return value

    def error(self, cause: str, remedy: str = _DEFAULT_REMEDY, kind: str = "unreadable") -> BVHError:
        return BVHError(self._path, self.line, kind, cause, remedy)

    def _read_name(self) -> str:
        """Read all up to the brace or the line's end, since names hold spaces and colons."""
        line, first, last = self.line, self._column, self._column
        while self.next not in ("{", "") and self.next_line == line:
            last = self._column + len(self.next)
            self._advance()
        self.expect("{")
        return self._lines[line - 1][first:last]

    def _read_channels(self) -> list[str]:
        count, found = self.read_number("the number of CHANNELS"), list[str]()
        while self.next.lower() in _KNOWN and len(found) <= len(_KNOWN):
            found.append(_KNOWN[self._take("a channel").lower()])
        if len(found) < count and (not self.next or self.next_line == self.line):
            word = self._take("a channel")
            raise self.error(f"'{word[:30]}' is no channel; those are {', '.join(CHANNELS)}")
        if len(found) != count:
            raise self.error(f"it declares {count:g} channels, and lists {len(found)}")
        if len(set(found)) < count:
            raise self.error(f"it lists {Counter(found).most_common(1)[0][0]} twice")
        return found

    def _take(self, wanted: str) -> str:
        if not (word := self.next):
            raise self.error(f"it ends before {wanted}", "Copy or export it again", "truncated")
        self._advance()
        return word

    def _advance(self) -> None:
        self.line = self.next_line
        self.next_line, word = next(self._words, (self.line, None))
        self.next, self._column = (word[0], word.start()) if word else ("", 0)


def _parse_number(word: str) -> float | None:
    """The number, or `None`. Programs that follow the system's locale write a decimal comma."""
    try:
        value = float(word.replace(",", "."))
    except ValueError:
        return None
    return value if abs(value) <= _MAX_VALUE else None


def _parse_frames(lines: list[str], skipped: int, count: int, most: int, kept: list[bool], path: Path) -> Floats:
    rows = [(number, line) for number, line in enumerate(lines[skipped:], skipped + 1) if line.strip()]
    if len(rows) > most:
        cause = f"it has {len(rows):,} lines of frames, and the limit for this skeleton is {most:,}"
        raise BVHError(path, rows[most][0], "unreadable", cause, "Cut it into parts")
    parsed = []
    for number, line in rows:
        words = line.replace(",", ".").split()
        if len(words) != len(kept):
            kind = "truncated" if number == rows[-1][0] and len(words) < len(kept) else "unreadable"
            cause = f"the frame has {len(words):,} values, and the joints have {len(kept):,} channels"
            raise BVHError(path, number, kind, cause, "Copy or export it again, with spaces between the values")
        try:
            row = np.array(words, np.float64)
        except ValueError:
            row = np.array([np.nan])
        if not np.abs(row).max() <= _MAX_VALUE:
            word = next((word for word in line.split() if _parse_number(word) is None), line)
            raise BVHError(path, number, "unreadable", f"'{word[:30]}' is no usable number", "Repair that frame")
        parsed.append(row)
    if len(rows) < count:
        cause = f"it ends after {len(rows):,} of its {count:,} frames"
        remedy = "Copy or export it again, or correct the number after 'Frames:'"
        raise BVHError(path, rows[-1][0] if rows else skipped, "truncated", cause, remedy)
    if _is_cut_in_last_number(lines[-1]):
        raise BVHError(path, len(lines), "truncated", "it ends within a number", "Copy or export it again")
    values = np.array(parsed)
    if len(scaled := np.flatnonzero((np.abs(values[:, ~np.array(kept)] - 1) > 1e-4).any(1))):
        raise BVHError(path, rows[scaled[0]][0], "unreadable", "a joint is scaled", "Export it without scale channels")
    return values[:, kept]


def _is_cut_in_last_number(line: str) -> bool:
    """No line end follows it, and it has fewer decimals than all the others on its line agree on."""
    decimals = [len(word.replace(",", ".").partition(".")[2]) for word in line.split()]
    return len(decimals) > 3 and not line[-1].isspace() and len(set(decimals[:-1])) == 1 and decimals[-1] < decimals[0]


def _to_absolute_positions(skeleton: Skeleton, values: Floats) -> Floats:
    """Add the offsets to the position channels, if the file's positions are relative to them.

    Most programs write a joint's whole position, and MakeHuman what is added to its offset.

    Taken the usual way, such a file's bones would have next to no length.
    """
    owners = [(joint, name) for joint, own in enumerate(skeleton.channels) for name in own]
    is_position = np.array([name.endswith("position") for _, name in owners])
    offsets = is_position * [skeleton.offsets[joint]["XYZ".index(name[0])] for joint, name in owners]
    bones = is_position & [joint > 0 for joint, _ in owners]
    is_added = np.abs(values[0, bones]).sum() < 0.1 * np.abs(offsets[bones]).sum()
    return values + offsets if is_added else values


def _frame_rate(seconds: float, frame_time_text: str) -> float:
    """The frame rate. It is a whole number if the frame time is a rounded one's, as `.0083333` is 120."""
    last_digit = 10.0 ** int(decimal.Decimal(frame_time_text.replace(",", ".")).as_tuple().exponent)
    whole = round(1 / seconds)
    return whole if whole and abs(1 / whole - seconds) < min(last_digit, seconds / 200) else 1 / seconds


def _format_hierarchy(skeleton: Skeleton, decimals: int) -> Iterator[str]:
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

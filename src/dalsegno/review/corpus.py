"""Prepared data as the page sees it: the clips in the order of doubt, their files, and edits to them."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

from dalsegno import files, locks
from dalsegno.data import reading
from dalsegno.data.listening.ranking import WEIGHTS, ClipFindings, read_findings
from dalsegno.data.lists.fields import MODEL_LABELLED
from dalsegno.data.preparing import manifests
from dalsegno.data.preparing.manifests import JsonRow
from dalsegno.errors import DataError

_BUSY = "Another dalsegno command is writing to this folder. Try again when it is done."
_APPROVED = "approved.jsonl"


class ReviewedCorpus:
    """A folder of prepared data. Its lists are read anew for each edit, so that changes made elsewhere are kept."""

    def __init__(self, folder: Path) -> None:
        if not (folder / reading.PREPARED).is_file():
            raise DataError(f"{folder} is not prepared data. Make that first, with dalsegno prepare DATA --out DIR.")
        if not reading.read_prepared_state(folder)["finished"]:
            raise DataError(f"{folder} is only partly prepared. Run the same dalsegno prepare command again.")
        if "shards" in reading.read_prepared_state(folder):
            raise DataError(
                f"{folder} is packed into shards, which are never changed. Review a folder that was prepared without "
                "--shards, and then prepare that one with it."
            )
        self.folder = folder
        self._paths: dict[str, object] = {}
        has_clips = manifests.read_lists(folder).kept
        findings = read_findings(folder) if has_clips else []
        self._findings = {os.path.abspath(each.clip.path): each for each in findings}
        # What most clips share, such as a low sample rate, is no reason to doubt one of them.
        counts = Counter(problem.kind for each in findings for problem in each.problems if problem.kind not in WEIGHTS)
        self._shared_kinds = {kind for kind, count in counts.items() if count > len(findings) / 2}

    def list_clips(self) -> list[dict[str, Any]]:
        """Every clip for the page: the doubtful ones first, and those that were approved or rejected last."""
        kept, rejected = manifests.read_lists(self.folder)
        rows = [row for row in [*kept.values(), *rejected.values()] if "duration" in row]
        self._paths = {str(row["id"]): row.get("path") for row in rows}
        approvals = manifests.read_rows(self.folder / _APPROVED)
        clips = [self._describe(row, approvals, is_rejected=row["id"] in rejected) for row in rows]
        clips.sort(key=lambda clip: (clip["rejected"], clip["approved"], -clip["severity"], not clip["model_labelled"]))
        return clips

    def find_audio(self, clip_id: str) -> Path | None:
        """A listed clip's file, unless its row or a link leads out of the folder."""
        name = self._paths.get(clip_id)
        if not manifests.is_clip_path(name) or "\0" in str(name):
            return None
        path = files.real_path(self.folder / str(name))
        is_inside = path.is_relative_to(files.real_path(self.folder) / manifests.AUDIO)
        return path if is_inside and os.path.isfile(path) else None

    def edit(
        self, clip_id: str, *, text: str | None = None, rejected: bool | None = None, approved: bool | None = None
    ) -> dict[str, Any]:
        """Change a clip's text or its verdict. The change is on the disk when this returns the clip."""
        with locks.hold(self.folder, lambda: _BUSY, error=DataError):
            lists = manifests.read_lists(self.folder)
            row = lists.kept.get(clip_id) or lists.rejected.get(clip_id)
            if row is None or "duration" not in row:
                raise DataError("This clip is no longer in the manifest. Reload the page.")
            if text is not None:
                _set_text(row, text)
            if rejected:
                lists.rejected[clip_id] = row
                lists.kept.pop(clip_id, None)
            elif rejected is not None:
                if not os.path.isfile(self.folder / str(row.get("path"))):
                    remedy = f"Delete its line from {manifests.REJECTED}, and run dalsegno prepare again"
                    raise DataError(f"Its file is gone. {remedy}.")
                lists.kept[clip_id] = row
                lists.rejected.pop(clip_id, None)
            if text is not None or rejected is not None:
                manifests.write_lists(self.folder, lists)
            approvals = manifests.read_rows(self.folder / _APPROVED)
            if approved is not None:
                approvals.pop(clip_id, None)
                if approved:
                    approvals[clip_id] = {"id": clip_id, "text": row.get("text")}
                manifests.write_rows(self.folder / _APPROVED, approvals.values())
        return self._describe(row, approvals, is_rejected=clip_id in lists.rejected)

    def _describe(self, row: JsonRow, approvals: dict[str, JsonRow], *, is_rejected: bool) -> dict[str, Any]:
        findings: ClipFindings | None = self._findings.get(os.path.abspath(self.folder / str(row.get("path"))))
        problems, differences = (findings.problems, findings.differences) if findings else ([], [])
        problems = [each for each in problems if each.kind not in self._shared_kinds]
        if findings and (findings.clip.text or "") != str(row.get("text") or "").strip():
            problems = [each for each in problems if "text" not in each.kind]  # They concern the text that it had.
        approval = approvals.get(row["id"])
        return {
            "id": row["id"],
            "text": row.get("text") or "",
            "seconds": row["duration"],
            "speaker": row.get("speaker"),
            "source": os.path.basename(str(row.get("source"))),
            "source_start": row.get("source_start", 0),
            "model_labelled": str(row.get("text_source")).startswith(MODEL_LABELLED),
            "rejected": is_rejected,
            "approved": approval is not None and approval.get("text") == row.get("text"),
            "severity": max(findings.severity, 0.9 * bool(problems)) if findings else 0,
            "heard": findings.heard if findings else None,
            "heard_otherwise": " ".join(each.heard for each in differences),
            "problems": [{"kind": each.kind, "cause": each.cause} for each in problems],
        }


def _set_text(row: JsonRow, text: str) -> None:
    text = " ".join(text.split())
    if not text:
        raise DataError("A text cannot be empty. If nothing is said, reject the clip.")
    if row.get("text") not in (None, text):
        row.pop("phonemes", None)  # They are those of the old text.
    row["text"] = text
    row.pop("text_source", None)  # It is no longer a model's.

"""Moves findings into a new review: each gets its place in the new diff, or closes."""

from functools import lru_cache, partial

from threadline.features.review import anchors, lines
from threadline.features.review.anchors import Anchor
from threadline.features.review.models import Finding, Place, Review, Scope


class Relocator:
    """Finds each finding's lines again. It never reads the store, so it can run in a thread."""

    def __init__(self, review: Review, patches: list[bytes], folder: str | None) -> None:
        self._scope, self._files, self._patches = review.scope, review.diff.files, patches
        self._in_file = lru_cache(maxsize=4)(partial(lines.in_file, folder))

    def relocate(self, finding: Finding, written_in: Scope) -> Finding:
        """Returns a copy, with its new path, place and state."""
        finding, scope = finding.model_copy(update={"placed": None}), self._scope
        if finding.state == "resolved":
            return finding
        if self._in_file(finding.path) is None:
            finding.path = self._new_name(finding) or finding.path
        now = self._in_file(finding.path)
        # The file has a part for each segment of work that changed it. Try the latest first.
        parts = [index for index, file in enumerate(self._files) if file.path == finding.path][::-1]
        if finding.side == "new":
            found, conclusive = self._follow_new(finding, parts), True
        else:  # Old lines exist only in a diff. Only a diff from the same base can show them gone.
            found = self._place(finding, parts, exactly=True)
            conclusive = (written_in.source, written_in.base) == (scope.source, scope.base)
        if found:
            finding.anchor, finding.reason = found, None
        elif conclusive and scope.covers(finding.path) and now != {}:
            finding.reason = "file removed" if now is None else "anchor missing"
        if finding.state != "draft":
            finding.state = "closed" if finding.reason else "open"
        return finding

    def _follow_new(self, finding: Finding, parts: list[int]) -> Anchor | None:
        """Searches the file first, since the diff may lack lines that are still there."""
        closed = finding.state == "closed"
        # A closed finding reopens only if its context is back too, as when a stash is applied.
        search = anchors.match if closed else anchors.follow
        if found := search(finding.anchor, self._in_file(finding.path) or {}):
            finding.anchor = found
            self._place(finding, parts, exactly=True)
            return found
        # The index, or a filter, can give the diff what the file doesn't hold.
        return self._place(finding, parts[:1], exactly=closed)

    def _place(self, finding: Finding, parts: list[int], *, exactly: bool) -> Anchor | None:
        search = anchors.match if exactly else anchors.follow
        for index in parts:
            if found := search(finding.anchor, lines.in_patch(self._patches[index], finding.side)):
                finding.placed = Place(file=index, start=found.line, end=found.end)
                return found
        return None

    def _new_name(self, finding: Finding) -> str | None:
        """The path after a rename. Git reports none for a new file, so the text is sought too."""
        for file in self._files:
            if file.old_path == finding.path:
                return file.path
        for file in self._files if finding.side == "new" and finding.anchor.context else ():
            if file.status in ("added", "renamed"):
                found = anchors.match(finding.anchor, self._in_file(file.path) or {})
                if found and found.context:
                    return file.path
        return None

"""Finds the lines of findings in a review's files, and says what became of them. It closes none."""

import asyncio
import re
from collections.abc import Callable

from threadline.features.review import anchors, lines
from threadline.features.review.comparing import unchanged_lines
from threadline.features.review.contents import on_disk
from threadline.features.review.following import Files, Found, Links
from threadline.features.review.models import Change, Finding, Location, Origin, Place, Scope, Side
from threadline.features.review.rounds import Frozen
from threadline.features.review.versions import ABSENT, StandInBudget, Version

# The fields of a finding that relocating it sets.
LOCATED = ("path", "side", "anchor", "origin", "placed", "change", "now", "kept")

Followed = tuple[Location, bool]  # The lines that stand for others, and whether they are the same.


class Relocator:
    """Places findings in the files of one review. `used` has the versions that they then name."""

    def __init__(self, files: list[Frozen], folder: str | None, *, compared: bool = False) -> None:
        """`compared` says that the files have been compared with an earlier round."""
        self._recent = [one for one in files if one.file.recent or not compared]
        self.used: dict[str, Version] = {}
        self._files, self._folder = files, folder
        self._now = {one.path: one.version for one in files if one.is_extra}
        self._now |= {one.path: one.version for one in files if one.file.final}
        self._renamed = {one.file.change.old_path: one.path for one in files}
        self._others = Files()
        self._links: dict[tuple[str, str, str, bool], Links] = {}

    async def locate(self, file: Frozen, side: Side, start: int, end: int) -> Location | None:
        """The lines that a reviewer has selected. None unless all of them are known."""

        def selected() -> tuple[Version, dict[int, str], bool]:
            assert file.version
            version = file.version.before(file.patch) if side == "old" else file.version
            shown = {n: lines.readable(one) for n, one in lines.in_patch(file.patch, side).items()}
            known = shown | version.numbered(start - anchors.CONTEXT, end + anchors.CONTEXT)
            removed = side == "old" and lines.removes_any(file.patch, range(start, end + 1))
            return version, known, removed

        version, known, removed = await asyncio.to_thread(selected)
        if not all(number in known for number in range(start, end + 1)):
            return None
        return await self._location(
            file.path, side, version, anchors.anchor(known, start, end), removed
        )

    async def places(self, at: Location, side: Side) -> list[Place]:
        """The review's files that show the lines, or can unfold to them."""

        def shows(file: Frozen, origin: Origin, end: int) -> bool:
            if file.path != at.path or not (version := file.version):
                return False
            if (version.before(file.patch) if side == "old" else version).id != origin.version:
                return False
            shown = lines.in_patch(file.patch, side) if version.is_partial else None
            return shown is None or all(n in shown for n in range(origin.line, end + 1))

        if not (origin := at.origin):
            return []
        end = origin.line + len(at.anchor.text) - 1
        files = await asyncio.to_thread(lambda: [f for f in self._files if shows(f, origin, end)])
        return [Place(file=one.file.file, start=origin.line, end=end) for one in files]

    async def relocate_all(
        self, findings: list[Finding], scope: Scope, stored: Callable[[str], Version | None]
    ) -> list[Finding]:
        """Returns copies. `stored` reads a version by its id."""
        if findings:
            await asyncio.to_thread(self._list_arrivals)
        return [
            await self._relocate(one, stored(one.origin.version) if one.origin else None, scope)
            for one in findings
        ]

    def _list_arrivals(self) -> None:
        """Code can have moved only to lines that are new since the last round, if there was one."""
        added: dict[str, set[str]] = {}
        for one in self._recent:
            found = re.findall(r"(?m)^\+(.*)", lines.decode(one.patch.partition(b"\n@@")[2]))
            added.setdefault(one.path, set()).update(map(str.strip, found))
        budget = StandInBudget()
        for path, new in added.items():
            if new and (version := self._now.get(path)) and budget.allows(version):
                self._others.add(path, _stripped(version), new)

    async def _relocate(self, finding: Finding, was: Version | None, scope: Scope) -> Finding:
        finding, before = finding.model_copy(update={"placed": []}), finding.change
        path, version = await self._file_now(finding.path)
        if version is None and not scope.covers(path):
            return finding
        found = await self._follow(finding, was, path, version or ABSENT)
        if finding.now and finding.now.path != path and not (found and found[1]):
            moved_to, there = await self._file_now(finding.now.path)
            found = await self._follow(finding, was, moved_to, there or ABSENT) or found
        if scope.source == "thread":
            found, version = await self._checked_on_disk(finding, was, path, found, version)
        finding.now, same = found or (None, False)
        if finding.side == "old" and (finding.origin is None or finding.origin.removed):
            # Lines that have only moved are in the file, and the diff removes them all the same.
            is_back = same and finding.origin is not None
            is_back &= not await self._place_removed(finding, was, path)
            finding.now, finding.change = (finding.now, "restored") if is_back else (None, None)
        elif same and finding.now:
            adopt(finding)
        else:
            finding.change = "edited" if finding.now else _loss(was, version)
        if finding.now or (finding.side == "new" and not finding.change):
            finding.placed = await self.places(finding.now or finding, "new")
        finding.kept &= finding.change == before
        if finding.change and finding.state in ("resolved", "closed"):
            finding.origin = None  # So that a settled finding keeps no old file stored.
        return finding

    async def _checked_on_disk(
        self,
        finding: Finding,
        was: Version | None,
        path: str,
        found: Followed | None,
        version: Version | None,
    ) -> tuple[Followed | None, Version | None]:
        """A thread's diff lacks what others have done since, and the agent works on the disk."""
        path = found[0].path if found else path
        file = await asyncio.to_thread(on_disk, self._folder, path)
        if file is None or file == self._now.get(path):
            return found, version
        there = await self._follow(finding, was, path, file)
        agree = found and there and found[0].anchor.text == there[0].anchor.text
        return (found, version) if agree else (there, file)

    async def _file_now(self, path: str) -> tuple[str, Version | None]:
        if self._now.get(path, ABSENT) == ABSENT:
            path = self._renamed.get(path, path)
        if path not in self._now:
            self._now[path] = await asyncio.to_thread(on_disk, self._folder, path)
        return path, self._now[path]

    async def _place_removed(self, finding: Finding, was: Version | None, path: str) -> bool:
        """Finds the lines on the old side of the diff. Returns whether the diff removes them."""
        for file in (one for one in self._files if one.path == path and one.version):
            assert file.version
            old = await asyncio.to_thread(file.version.before, file.patch)
            found = await self._find(finding, was, path, old, moves=False)
            if found and found.same:
                numbers = range(found.start + 1, found.stop + 1)
                removes = await asyncio.to_thread(lines.removes_any, file.patch, numbers)
                removed = removes or finding.origin is not None
                origin = Origin(version=old.id, line=found.start + 1, removed=removed)
                at = Location(path=path, anchor=finding.anchor, origin=origin)
                if places := await self.places(at, "old"):
                    self.used[old.id] = old
                    finding.path, finding.origin, finding.placed = path, origin, places
                    finding.anchor = finding.anchor.model_copy(update={"line": origin.line})
                    return removes
        return False

    async def _follow(
        self, at: Location, was: Version | None, path: str, version: Version
    ) -> Followed | None:
        if (found := await self._find(at, was, path, version, moves=True)) is None:
            return None
        there = version if found.path == path else self._now[found.path]
        assert there
        start, end = found.start + 1, found.stop
        known = await asyncio.to_thread(
            there.numbered, start - anchors.CONTEXT, end + anchors.CONTEXT
        )
        if found.same:  # A patch may have stopped showing them.
            known = dict(enumerate(at.anchor.text, start)) | known
        if not all(number in known for number in range(start, end + 1)):
            return None
        anchor = anchors.anchor(known, start, end)
        same = found.same and anchors.indented_alike(at.anchor, anchor)
        return await self._location(found.path, "new", there, anchor), same

    async def _location(
        self, path: str, side: Side, version: Version, anchor: anchors.Anchor, removed: bool = False
    ) -> Location:
        """The agent edits the file on disk, whose numbers may not be those of the diff."""
        self.used[version.id] = version
        origin = Origin(version=version.id, line=anchor.line, removed=removed)
        at = Location(path=path, anchor=anchor, origin=origin)
        if side == "new" and (file := await asyncio.to_thread(on_disk, self._folder, path)):
            found = await self._find(at, version, path, file, moves=False)
            if found and found.same:
                at.anchor = anchor.model_copy(update={"line": found.start + 1})
        return at

    async def _find(
        self, at: Location, was: Version | None, path: str, version: Version, *, moves: bool
    ) -> Found | None:
        others, size = self._others if moves else Files(), len(at.anchor.text)
        if not (was and at.origin):
            return await asyncio.to_thread(_by_context, at.anchor, path, version, others)
        start = at.origin.line - 1
        if was.id == version.id:
            return Found(path, start, start + size, same=True)
        key = was.id, path, version.id, moves
        if key not in self._links:
            old = await asyncio.to_thread(_stripped, was, version)
            new = await asyncio.to_thread(_stripped, version, was)
            unchanged = await unchanged_lines(old, new)
            links = await asyncio.to_thread(Links, old, path, new, others, unchanged)
            # Findings come in the order of their files, so few pairs are of further use.
            self._links = {**dict(list(self._links.items())[-3:]), key: links}
        return await asyncio.to_thread(self._links[key].follow, start, start + size)


def adopt(finding: Finding) -> None:
    """Makes the finding one about the lines that stand in the place of its own."""
    assert finding.now
    finding.path, finding.anchor = finding.now.path, finding.now.anchor
    finding.origin, finding.side = finding.now.origin, "new"
    finding.now = finding.change = None


def _loss(was: Version | None, now: Version | None) -> Change:
    if now == ABSENT:
        return "file removed"
    return "removed" if was and now and (now.shares_base(was) or not now.is_partial) else "unknown"


def _stripped(version: Version, beside: Version | None = None) -> list[str]:
    return [line.strip() for line in version.lines(beside)]


def _by_context(anchor: anchors.Anchor, path: str, version: Version, others: Files) -> Found | None:
    """Follows lines whose file wasn't stored, by the few lines around them."""
    old = [line.strip() for line in (*anchor.before, *anchor.text, *anchor.after)]
    new = [lines.readable(line) for line in _stripped(version)]
    own = range(len(anchor.before), len(anchor.before) + len(anchor.text))
    top = anchor.line - 1 - own.start
    if top >= 0 and new[top : top + len(old)] == old:
        return Found(path, anchor.line - 1, anchor.end, same=True)
    links = Links(old, path, new, others, {}, repeated=own if anchor.rival >= 0 else ())
    return links.follow(own.start, own.stop) if links.found_any else None

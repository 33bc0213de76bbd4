"""Has git compare texts that are in no repository."""

import asyncio
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from threadline.changes.git import git
from threadline.features.review.lines import changed_in, encode, split_patches
from threadline.system.pacing import Paced
from threadline.system.scratch import directory

_DIFF = ("diff", "--no-index", "--no-prefix", "--text", "--patience", "-M")


@dataclass
class Compared:
    old: int | None  # The keys of the two texts. They differ if git sees a rename.
    new: int | None
    patch: bytes


async def compare(old: Mapping[int, bytes], new: Mapping[int, bytes]) -> list[Compared]:
    """The patches between the texts that have the same key, for those that differ."""
    if not (old or new):
        return []
    with directory() as scratch:
        await asyncio.to_thread(_write, Path(scratch, "a"), old)
        await asyncio.to_thread(_write, Path(scratch, "b"), new)
        env = {
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CEILING_DIRECTORIES": os.path.dirname(scratch),
        }
        output = await git(*_DIFF, "a", "b", cwd=scratch, env=env, ok_statuses=(0, 1))
        for side in "ab":  # Thousands of files take a while to remove.
            await asyncio.to_thread(shutil.rmtree, Path(scratch, side))
    found = []
    async for patch in Paced(split_patches(output)):
        names = (name.split(b"/") for name in patch.partition(b"\n")[0].split()[2:])
        keys = {side: int(key) for side, key in names}
        found.append(Compared(keys.get(b"a"), keys.get(b"b"), patch))
    return found


def _write(folder: Path, texts: Mapping[int, bytes]) -> None:
    folder.mkdir()
    for key, content in texts.items():
        (folder / str(key)).write_bytes(content)


async def unchanged_lines(old: list[str], new: list[str]) -> dict[int, int]:
    """Maps the index of each line that git's diff keeps to its new index. Lines have no ends."""

    def text(lines: list[str]) -> dict[int, bytes]:
        return {0: encode("\n".join([*lines, ""]))}

    def pair(patch: bytes) -> dict[int, int]:
        removed, added = changed_in(patch, "old"), changed_in(patch, "new")
        before = (at for at in range(len(old)) if at + 1 not in removed)
        after = (at for at in range(len(new)) if at + 1 not in added)
        return dict(zip(before, after, strict=True))

    found = await compare(text(old), text(new))
    return await asyncio.to_thread(pair, found[0].patch if found else b"")

"""A watched file's changes wake its owner. Also run as if on macOS."""

import asyncio
import os
import shutil
from contextlib import asynccontextmanager, closing

import psutil

from threadline.system.watcher import Watcher


class Follower:
    """Does as a worker does: when woken, it renews its watch and reads the file."""

    def __init__(self, watcher, file):
        self.watcher, self.file, self.text, self.complete = watcher, file, None, None
        self._looked = asyncio.Event()

    def wake(self):
        asyncio.get_running_loop().call_soon(self.look)

    def look(self):
        self.complete = self.watcher.watch([self.file], self.wake)
        self.text = self.file.read_text() if self.file.exists() else None
        self._looked.set()

    async def until(self, condition):
        async with asyncio.timeout(20):
            while not condition():
                self._looked.clear()
                await self._looked.wait()

    async def sees(self, text):
        await self.until(lambda: self.text == text)
        for _ in range(10):  # A look that is still due would hide a missed event.
            await asyncio.sleep(0)


@asynccontextmanager
async def following(file):
    with closing(Watcher()) as watcher:
        follower = Follower(watcher, file)
        follower.look()
        await follower.sees(follower.text)
        yield follower
        await follower.sees(follower.text)


def test_a_file_is_followed_as_it_appears_grows_and_is_replaced(tmp_path):
    file, draft = tmp_path / "status", tmp_path / "draft"

    async def run():
        async with following(file) as follower:
            assert follower.complete
            for version in "abc":
                draft.write_text(version)
                draft.replace(file)
                await follower.sees(version)
                with file.open("a") as kept_open:
                    print("+", end="", file=kept_open, flush=True)
                    await follower.sees(f"{version}+")
            file.unlink()
            file.write_text("again")
            await follower.sees("again")

    asyncio.run(run())


def test_a_folder_that_is_deleted_and_made_again_is_watched_again(tmp_path):
    file = tmp_path / "spool/output"

    async def run():
        async with following(file) as follower:
            for version in "ab":
                assert not follower.complete
                file.parent.mkdir()
                follower.look()
                assert follower.complete
                await follower.sees(None)
                file.write_text(version)
                await follower.sees(version)
                shutil.rmtree(file.parent)
                await follower.until(lambda: not follower.complete)

    asyncio.run(run())


def test_other_files_in_the_folder_cost_no_descriptors(tmp_path):
    for number in range(300):
        (tmp_path / f"{number}.jsonl").touch()

    async def run():
        before = len(os.listdir("/dev/fd"))
        async with following(tmp_path / "7.jsonl") as follower:
            assert len(os.listdir("/dev/fd")) - before < 10
            follower.watcher.forget(follower.wake)
            assert not [file for file in psutil.Process().open_files() if "jsonl" in file.path]

    asyncio.run(run())

"""How soon a review of 200 files and 20,000 lines shows its first file."""

import os
import statistics
import sysconfig
import time
from contextlib import closing
from pathlib import Path
from unittest import mock

from integration import browser
from integration.reviewing import Reviewing, idle_thread, repository, write
from integration.world import World

RUNS = 9
# A timer that is set in a frame runs once that frame has been painted.
PAINTED = """
window.painted = new Promise(function look(tell) {
  requestAnimationFrame(() =>
    document.querySelector("#file-0 .cell") ? setTimeout(() => tell(Date.now())) : look(tell));
});
"""


def real_code():
    """The first 100 lines of 200 modules of the standard library."""
    library = Path(sysconfig.get_path("stdlib"))
    paths = sorted([*library.glob("*.py"), *library.glob("*/*.py")])
    heads = (path.read_bytes().splitlines(keepends=True)[:100] for path in paths)
    whole = [b"".join(lines) for lines in heads if len(lines) == 100][:200]
    return {f"package{n // 20}/module{n}.py": code for n, code in enumerate(whole)}


def measure(chromium, files):
    """With a daemon that has yet to draw a page, and a browser with nothing cached."""
    with closing(World()) as world, mock.patch.dict(os.environ, world.env, clear=True):
        repository(world)
        idle_thread(world)
        write(world, files)
        with closing(browser.Tab(chromium)) as tab:
            tab.page.add_init_script(PAINTED)
            started = time.time()
            review = Reviewing(world, "--unstaged")
            url, printed = review.url, time.time()
            tab.open(url)
            painted = tab.page.evaluate("painted") / 1000
        assert review.post("cancel")["changes"]["additions"] == 20_000
        review.ended()
        return painted - printed, painted - started


def main():
    files = real_code()
    with browser.chromium() as chromium:
        runs = [measure(chromium, files) for _ in range(RUNS)]
    for name, times in zip(("the URL", "the command"), zip(*runs, strict=True), strict=True):
        print(f"From {name}: median {statistics.median(times):.2f} s, slowest {max(times):.2f} s")


if __name__ == "__main__":
    main()

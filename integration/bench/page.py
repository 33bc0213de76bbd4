"""How soon a review of 200 files and 20,000 lines shows its first file."""

import sysconfig
import time
from contextlib import closing
from pathlib import Path

from integration import browser
from integration.bench.kit import Row, sandbox
from integration.reviewing import Reviewing, idle_thread, repository, write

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
    with sandbox() as world:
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
        return (painted - printed) * 1000, (painted - started) * 1000


def large_review():
    files = real_code()
    with browser.chromium() as chromium:
        url, command = zip(*(measure(chromium, files) for _ in range(RUNS)), strict=True)
    yield Row("A review of 20,000 lines, URL to first file", url, under=1000)
    yield Row("The same, from the start of the command", command)

"""What is kept of each release, so that later versions can be tested against it.

On the release's commit, run `python -m integration.release` and commit the folder that it adds to
`releases/`: the listings of the public surface and settings, and the wheel. It is never edited.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock

import threadline
from integration import surface
from integration.sandbox import PROJECT
from integration.tour import Tour
from integration.world import World

RELEASES = Path(__file__).with_name("releases")
VERSIONS = sorted(path.name for path in RELEASES.iterdir())
TOURS = 3  # A fact that depends on timing is left out, unless every tour observes it.


class Release:
    """A stored wheel, installed in a virtualenv that borrows our dependencies."""

    def __init__(self, version, venv):
        self.version, self.command = version, venv / "bin/threadline"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        [wheel] = (RELEASES / version).glob("*.whl")
        pip = [sys.executable, "-m", "pip", "--quiet", "--python", venv / "bin/python"]
        subprocess.run([*pip, "install", "--no-deps", "--no-index", wheel], check=True)
        borrowed = [path for path in sys.path if path.endswith("site-packages")]
        (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text("\n".join(borrowed))


class ReleasedUser:
    """Uses a home only by a release's command, since our client would replace its daemon."""

    def __init__(self, release, world):
        self.release, self.world = release, world

    def __call__(self, *arguments):
        end = arguments.index("--") if "--" in arguments else len(arguments)
        done = self.world.run(self.release.command, *arguments[:end], "--json", *arguments[end:])
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def messages(self, thread):
        return self("show", thread)["messages"]


def observe():
    with (
        closing(World()) as world,
        closing(World()) as guest,
        mock.patch.dict(os.environ, world.env, clear=True),
    ):
        guest.cli("daemon", "start")
        return Tour(world).run(guest) | surface.commands() | surface.python_names()


def build_wheel(folder):
    """From the commit, so that nothing else in the checkout gets in."""
    with tempfile.TemporaryDirectory() as temporary:
        archive = Path(temporary, "source.tar")
        subprocess.run(["git", "archive", "-o", archive, "HEAD"], cwd=PROJECT, check=True)
        shutil.unpack_archive(archive, source := Path(temporary, "source"))
        pip = [sys.executable, "-m", "pip", "--quiet"]
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", folder, source], check=True)


def main():
    facts = set.intersection(*(observe() for _ in range(TOURS)))
    folder = RELEASES / threadline.__version__
    folder.mkdir(parents=True)
    (folder / "surface.txt").write_text("\n".join(sorted(facts)) + "\n")
    (folder / "settings.toml").write_text("\n".join(surface.settings()) + "\n")
    build_wheel(folder)


if __name__ == "__main__":
    main()

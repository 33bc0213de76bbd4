"""What is kept of each release, so that later versions can be tested against it.

On the release's commit, run `python -m integration.release` and commit the folder that it adds to
`releases/`: the listings of the public surface and settings, and the wheel. Never edit one.
"""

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
TOURS = 3  # A fact that depends on timing is left out, unless every tour observes it.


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

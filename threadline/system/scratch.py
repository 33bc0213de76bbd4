"""Temporary files for a daemon, which can outlive the TMPDIR of the shell that started it."""

import os
import tempfile
from collections.abc import Mapping

from threadline.core.errors import ThreadlineError
from threadline.home import Home


def directory() -> tempfile.TemporaryDirectory[str]:
    """Creates a private folder in TMPDIR, /tmp or Threadline's home: the first that works."""
    problems = []
    for place in filter(None, (os.environ.get("TMPDIR"), "/tmp", Home().path)):
        try:
            return tempfile.TemporaryDirectory(prefix="threadline-", dir=os.path.abspath(place))
        except OSError as error:
            problems.append(f"{place}: {error.strerror}")
    why = f"Can't make a temporary folder ({'; '.join(problems)})."
    raise ThreadlineError("launch_failed", f"{why} Make one of these writable, or free some space.")


def without_missing_tmpdir(env: Mapping[str, str]) -> dict[str, str]:
    """Drops each variable that names a temporary folder which is gone, so that /tmp is used."""
    gone = {name for name in ("TMPDIR", "TMP", "TEMP") if not os.path.isdir(env.get(name, "/"))}
    return {name: value for name, value in env.items() if name not in gone}

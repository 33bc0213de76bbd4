"""Less access never allows more, for any settings. The real `claude` judges, with no daemon."""

import json
import random
import uuid

import pytest

from integration.sandbox import tool
from integration.test_settings import write
from threadline.core.models import Profile
from threadline.core.work import Launch, ResumeEntry
from threadline.harness.base import Files, Invocation, Start
from threadline.harness.claude import model_tasks
from threadline.harness.claude.harness import Claude
from threadline.harness.claude.vocabulary import STREAM

FILES = ["a.csv", "b.txt", "Key.pem", "data/a.csv", "data/deep/c.txt", "x (1), y/d.txt", "e/f.md"]
PATTERNS = [*FILES, "*.csv", "data/**", "deep/**", "data/", "**/*.txt", "key.*", "e", "?.txt"]


def some_permissions(chance, folder):
    def rule():
        start = chance.choice(["", "./", "/", f"/{folder}/", "!", f"/{folder.parent}/*/"])
        return f"{chance.choice(['Read', 'Read', 'Edit'])}({start}{chance.choice(PATTERNS)})"

    kinds = chance.choices(["deny", "deny", "ask", "allow"], k=chance.randint(0, 2))
    return {"permissions": {kind: [rule() for _ in range(chance.randint(1, 2))] for kind in kinds}}


def command(world, profile):
    files = Files(world.home, f"l-{profile.access}")
    files.folder.mkdir(parents=True)
    launch = Launch(id=files.launch, interactive=False, at=0, route=None, url=world.model.url)
    session = {"session_id": str(uuid.uuid4()), "config_dir": str(world.claude_dir)}
    entry, env = ResumeEntry(**session), world.env
    start = Start(profile, entry, launch, files, env, Invocation(), None, {}, None, profile.folder)
    return Claude().prepare(start).argv


def allowed(world, folder, argv):
    """The files that the model could read, and those that it could then overwrite."""
    for name in FILES:
        write(folder / name, f"DATA {name}.")
    calls = [tool("Read", file_path=str(folder / name)) for name in FILES]
    calls += [tool("Write", file_path=str(folder / name), content="new") for name in FILES]
    line = {"type": "user", "message": {"role": "user", "content": "".join(calls)}}
    world.model.requests.clear()
    world.run(*argv, cwd=folder, input=f"{json.dumps(line)}\n".encode())
    results = str(world.last.tool_results)
    reads = {("read", name) for name in FILES if f"DATA {name}." in results}
    return reads | {("write", name) for name in FILES if (folder / name).read_text() == "new"}


@pytest.mark.parametrize("seed", range(5))
def test_less_access_never_allows_more(world, seed):
    chance = random.Random(seed)
    world.git("init", "-q")
    folder = world.folder / chance.choice([".", "sub"])
    places = [world.claude_dir / "settings.json", world.folder / ".claude/settings.local.json"]
    places += [folder / ".claude/settings.json", own := folder / "own.json"]
    for path in places:
        write(path, chance.choice(["", "\ufeff"]) + json.dumps(some_permissions(chance, folder)))
    args = ["--settings", str(own)]
    unattended = ["--permission-mode", "acceptEdits", *args]
    by_claude = allowed(world, folder, ["claude", *STREAM, *unattended])
    full = Profile(folder=str(folder), args=args)
    edit, read = (
        allowed(world, folder, command(world, Claude().limit(full, access)))
        for access in ("edit", "read")
    )
    assert read <= edit <= by_claude
    assert read, "the seed denies everything, which proves nothing"
    # Threadline's own matching, for what it reads on a model's behalf, is no wider either.
    write(folder / ".claude/settings.local.json", own.read_text())
    ours = model_tasks.readable(world.env, str(folder), [folder / name for name in FILES])
    by_claude = allowed(world, folder, ["claude", *STREAM])
    assert {("read", str(path.relative_to(folder))) for path in ours} <= by_claude

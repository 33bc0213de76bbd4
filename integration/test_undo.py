"""`threadline undo`, through the daemon."""

import pytest

from integration.landing_kit import Gate, does, files_of, project, sh, subjects, work, writes
from integration.reviewing import NUMBERED, write
from integration.sandbox import THREADLINE, tool, until

EVERYTHING = (
    "printf '\\0\\1' > new.bin; printf '\\0\\3' > old.bin; chmod +x tool; mv app.py moved.py;"
    "rm notes.md; mkdir -p deep/er; echo x > deep/er/file; ln -s tool link;"
    "head -c 3000000 /dev/zero > large"
)
FILES = {"app.py": NUMBERED, "notes.md": "Notes\r\n", "old.bin": b"\0\2", "tool": "true\n"}


@pytest.mark.parametrize("plain", [False, True])
def test_an_undo_is_exact_and_is_told_and_can_be_undone(world, plain):
    project(world, "headless", FILES)
    if plain:
        sh(world, "rm -rf .git")
    before = files_of(world.folder)
    turn = world.ask(tool("Bash", command=EVERYTHING))
    after = files_of(world.folder)
    world.kill_daemon()
    done = world.cli("undo", "demo")
    assert done.stdout.startswith(f"Undid {turn['id']}.")
    assert (files_of(world.folder), (world.folder / "deep").exists()) == (before, False)
    assert world.cli("diff", "demo").stdout == "No changes.\n"
    world.ask("hello")
    assert f"undone your work on {turn['id']}" in world.last.turn
    assert 'deleted "new.bin"' in world.last.turn
    world.ask("again")
    assert "undone" not in world.last.turn
    world.client.undo("demo")
    assert files_of(world.folder) == after
    assert world.client.diff("demo")["total_files"] == turn["changes"]["total_files"]


def test_later_edits_are_kept_and_an_overlap_changes_nothing(world):
    project(world)
    first = world.ask(does("echo agent >> app.py; echo agent > new"))
    world.ask(does("echo later > other"))
    write(world, {"app.py": f"user\n{NUMBERED}agent\n", "new": "agent\nuser\n"})
    before, refused = files_of(world.folder), world.cli("undo", "demo", "--message", first["id"])
    assert (refused.returncode, "in: new. Nothing was changed" in refused.stderr) == (1, True)
    assert files_of(world.folder) == before
    write(world, {"new": "agent\n"})
    world.client.undo("demo", message=first["id"])
    assert (world.folder / "app.py").read_text() == f"user\n{NUMBERED}"
    assert set(files_of(world.folder)) == {"app.py", "notes.md", "other"}
    assert [one["path"] for one in world.client.diff("demo")["diffs"]] == ["other"]
    assert "undone already" in world.cli("undo", "demo", "-m", first["id"]).stderr


def test_an_undo_in_a_worktree_is_committed_and_so_is_not_merged(world):
    project(world)
    work(world, "echo x > wanted")
    work(world, "echo x > unwanted")
    world.client.undo("demo")
    branch = world.client.show("demo")["worktree"]["branch"]
    assert world.git("diff", "--name-only", "main", branch) == "wanted\n"
    assert subjects(world, branch)[0].startswith("Undo m-")


def test_nothing_is_undone_from_an_estimate_a_lost_copy_or_under_a_running_turn(world):
    def refusal(*more):
        before, code = files_of(world.folder), world.json("undo", "demo", *more)["error"]["code"]
        assert files_of(world.folder) == before
        return code

    project(world, files={"large": b"\0" * 3_000_000})
    exact = world.ask(does("echo x > a"))["id"]
    world.ask(does("echo x >> large; echo x > b"))
    assert refusal() == "not_exact"
    world.configure("[changes]\nenabled = false")
    world.agent("headless", "claude")
    assert world.ask(writes("c", "x"), "guess")["changes"]["estimated"]
    assert "an estimate" in world.cli("undo", "guess").stderr
    running = world.client.send("demo", does((gate := Gate(world)).command))["id"]
    gate.reached()
    assert refusal("-m", exact) == "thread_busy"
    gate.open()
    world.final(running)
    sh(world, f"rm -r {world.home}/snapshots")
    assert refusal("-m", exact) == "too_old"


def test_a_kill_during_an_undo_leaves_it_to_be_finished_once(world):
    project(world)
    before, gate = files_of(world.folder), Gate(world)
    world.ask(does("echo x | tee a b c >> app.py"))
    reads = f"echo >> {world.root}/reads; [ $(wc -l < {world.root}/reads) != 2 ]"
    world.wrap(
        "git", f'case "$*" in *cat-file*) {reads} || {{ {gate.command}; }};; esac; real "$@"'
    )
    with world.start(THREADLINE, "undo", "demo") as undoing:
        gate.reached()
        (world.folder / "b").unlink()  # As if the daemon had come that far.
        world.kill_daemon()
        gate.open()
        assert undoing.wait(60) == 0
    assert files_of(world.folder) == before
    until(lambda: not world.client.diff("demo")["total_files"])


def test_an_undo_keeps_the_threads_folder_and_a_private_files_mode(world):
    project(world)
    (folder := world.folder / "service").mkdir()
    world.folder = folder
    world.agent("command", "inner")
    world.ask(does("touch new"))
    world.client.undo("demo")
    (folder / "key").touch(0o600)
    world.ask(does("rm key"))
    world.client.undo("demo")
    assert (folder / "key").stat().st_mode & 0o777 == 0o600


def test_a_typed_turn_can_be_undone_but_not_under_another_threads_turn(world):
    project(world, "inbox")
    world.ask(writes("sent", "x"))
    world.screen().submit(writes("typed", "x"))
    until(lambda: world.client.show("demo")["changes"]["total_files"] == 2, "the typed turn")
    world.agent("command", "other")
    running = world.send(does((gate := Gate(world)).command), "beside")
    gate.reached()
    assert "is at work in the folder" in world.cli("undo", "demo").stderr
    gate.open()
    world.final(running)
    until(lambda: world.cli("undo", "demo").returncode == 0, "the screen to be idle")
    assert set(files_of(world.folder)) == {"app.py", "notes.md", "sent"}

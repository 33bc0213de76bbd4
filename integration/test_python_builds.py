"""The daemon on a Python that was built without some of the system's calls."""

from integration.sandbox import until


def test_a_python_without_pidfd_open_delivers_and_notices_an_exit(world):
    (world.root / "sitecustomize.py").write_text("import os\nvars(os).pop('pidfd_open', None)\n")
    world.cli("daemon", "start", env={"PYTHONPATH": str(world.root)})
    assert world.client.wait(world.send("MK-a"), timeout=30)["reply"] == "seen: MK-a"
    world.kill(world.session()["pid"])
    until(lambda: world.session()["pid"] is None, "the exit to be noticed")
    assert world.ask("MK-b")["route"] == "resume"

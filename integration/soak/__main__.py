"""The soak's command. It keeps all state in a folder, and goes on from there when run again."""

import fcntl
import json
import os
import shutil
import signal
import time
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from unittest import mock

import click

from integration.soak import disk, report
from integration.soak.plan import PLANS
from integration.soak.record import Log, Record
from integration.soak.run import run
from integration.world import World

LONGEST_PATH = 50  # Of the folder. The agents make sockets below it.


@click.command()
@click.argument("name", type=click.Choice(list(PLANS)))
@click.argument("folder", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.option("--messages", type=click.IntRange(min=20), help="For a trial. The rest is scaled.")
@click.option("--kills", type=click.IntRange(min=0))
@click.option("--usage-limits", type=click.IntRange(min=0))
@click.option("--full-disks", type=click.IntRange(min=0), help="More than 0 needs root.")
@click.option("--seed", type=int)
def main(name, folder, messages, **changes):
    """Runs the soak NAME in FOLDER. After any interruption, run the same command again."""
    plan = PLANS[name].scaled(messages) if messages else PLANS[name]
    plan = replace(plan, **{key: value for key, value in changes.items() if value is not None})
    if len(str(folder)) > LONGEST_PATH:
        raise click.UsageError(f"Give a folder whose path has at most {LONGEST_PATH} characters.")
    if plan.on_programs and (plan.usage_limits or plan.full_disks):
        raise click.UsageError("Only the soak on agents has usage limits and full disks.")
    if plan.full_disks:
        if os.geteuid():
            raise click.UsageError("Mounting a disk to fill needs root. Or give --full-disks 0.")
        disk.enter_own_mount_namespace()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no process is left.
    with _claimed(folder, plan), _world(folder / "world") as world:
        record = Record(folder)
        small = disk.Disk(folder / "home.ext4", world.home) if plan.full_disks else None
        run(world, plan, record, small, _show_progress)
        found = report.build(world, plan, record)
    (folder / "report.json").write_text(json.dumps(found, indent=1))
    for key, value in found.items():
        click.echo(f"{key}: {json.dumps(value)}")
    if shortfalls := report.shortfalls(found):
        raise click.ClickException(f"The soak has failed: {', '.join(shortfalls)}.")
    click.echo("The soak has passed.")


@contextmanager
def _claimed(folder, plan):
    """A folder has one plan, and one soak at a time."""
    folder.mkdir(parents=True, exist_ok=True)
    log, wanted = Log(folder / "plan.jsonl"), json.loads(json.dumps(asdict(plan)))
    if not log.path.exists() and any(folder.iterdir()):
        raise click.UsageError(f"{folder} holds other things. Give a new folder.")
    with open(log.path, "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise click.UsageError(f"A soak is running in {folder}.") from None
        if not any(log):
            log.add(**wanted)
        if list(log) != [wanted]:
            raise click.UsageError(f"{folder} has a soak with other options. Give a new folder.")
        yield


@contextmanager
def _world(root):
    """As after a restart of the machine, whatever ended the last piece. Its files stay."""
    root.mkdir(exist_ok=True)
    for name in ("bin", "runtime"):
        shutil.rmtree(root / name, ignore_errors=True)
    world = World(root=root)
    try:
        world.kill_everything()
        with mock.patch.dict(os.environ, world.env, clear=True):
            yield world
    finally:
        world.kill_everything()
        world.model.close()


def _show_progress(done):
    click.echo(f"{time.strftime('%H:%M:%S')} {done} messages have ended", err=True)


if __name__ == "__main__":
    main()

"""Commands that control the daemon and check the installation."""

import shlex
from contextlib import suppress
from pathlib import Path

import click
from click.shell_completion import get_completion_class

from threadline.client import Client, DaemonStatus, ThreadlineError
from threadline.daemon.service import left_behind, service_for
from threadline.home import Home
from threadline.transport import Transport
from threadline_cli.base import Command, Group
from threadline_cli.output import FAILED, echo_err, report, style, wants_json, warn

_MARKS = {"ok": ("✓", "green"), "warning": ("!", "yellow"), "failed": ("✗", "red")}


def _report_status(status: DaemonStatus) -> None:
    running = f"The daemon is running, as pid {status['pid']}."
    report(status, running if status["running"] else "The daemon isn't running.")


def _settled_client() -> Client:
    """A client, once any daemon that holds the home's lock listens: its socket may be missing."""
    import psutil

    transport = Transport(Home())
    with suppress(OSError, ValueError, psutil.Error):  # No daemon holds the lock.
        pid = int(Path(transport.home.lock).read_text())
        if transport.holds_lock(pid) and psutil.Process(pid).status() == psutil.STATUS_STOPPED:
            why = f"The daemon is stopped by a signal. Continue it with: kill -CONT {pid}"
            raise ThreadlineError("no_daemon", why)
        transport.wait_until(lambda: transport.listening() or not transport.holds_lock(pid))
    return Client()


@click.group(cls=Group)
def daemon() -> None:
    """Control the daemon. It starts by itself when needed.

    $ threadline daemon status
    $ threadline daemon stop    # the agents keep running
    """


@daemon.command()
def start() -> None:
    """Start the daemon, and return once it listens. Safe to repeat."""
    _report_status(Client().start_daemon())


@daemon.command()
def stop() -> None:
    """Stop the daemon. Running turns go on, and the next daemon collects them."""
    client = _settled_client()
    ran = client.daemon_status()["running"]
    status = client.stop_daemon()
    if not ran:
        return _report_status(status)
    text = "Stopped the daemon. The next command starts another."
    if service_for(Home(), {}).path.exists():
        text += " To start it as a service, with this shell's PATH, run: threadline daemon install"
    return report(status, text)


@daemon.command()
def status() -> None:
    """Say whether the daemon is running."""
    _report_status(_settled_client().daemon_status())


@daemon.command()
@click.option("--replace", is_flag=True, help="Stop a running daemon first.")
def run(replace: bool) -> None:
    """Run the daemon in the foreground."""
    from threadline.daemon import server
    from threadline.router.config_file import load_config

    home = Home()
    if replace:
        load_config(home)  # With a bad config, leave the running daemon alone.
        _settled_client().stop_daemon()
    server.run(home, lambda: echo_err(f"Listening on {home.socket}. The log is {home.log}."))


@daemon.command()
def install() -> int:
    """Have systemd or launchd start the daemon at login and after a crash."""
    from threadline.harness.builtin import HARNESSES
    from threadline.router.config_file import load_config

    load_config(Home())  # Report a bad config here, where the user sees it.
    variables = HARNESSES.environment()
    service, missed = service_for(Home(), variables), left_behind(variables)
    try:
        problem = service.install()
    except OSError as error:
        why = f"Can't write {service.path}: {error.strerror}."
        raise ThreadlineError("install_failed", why) from None
    result = {"path": str(service.path), "started": not problem, "variables_left_out": missed}
    report(result, f"Wrote {service.path}{'' if problem else ', and started it'}.")
    if problem:
        commands = " && ".join(map(shlex.join, service.start))
        warn(f"The service couldn't be started ({problem}). From a login session, run: {commands}")
    if missed:
        remedy = 'Agents can have them by --env, and Claude by "env" in its settings.json.'
        warn(f"The service doesn't get {', '.join(missed)}. {remedy}")
    return FAILED if problem else 0


@daemon.command()
def uninstall() -> None:
    """Remove the service. The daemon still starts by itself when needed."""
    service = service_for(Home(), {})
    removed = service.path.exists()
    problem = service.uninstall() if removed else None
    text = f"Removed {service.path}." if removed else "The service isn't installed."
    report({"path": str(service.path), "removed": removed}, text)
    if problem:
        remedy = f"If it runs, from a login session, run: {shlex.join(service.stop)}"
        warn(f"The service couldn't be stopped ({problem}). {remedy}")


@click.command(cls=Command)
def doctor() -> int:
    """Check that the programs, the account, the config and message delivery work.

    $ threadline doctor

    This starts the daemon, which runs a test process in tmux. No model is called.
    """
    home = Home()
    try:
        _settled_client().start_daemon()  # This also replaces an older daemon, which checks less.
        checks = Transport(home).call("GET", "/v1/doctor")  # Agents get the daemon's environment.
    except ThreadlineError as error:
        checks = [{"name": "daemon", "status": "failed", "message": error.message}]
        with suppress(ImportError):  # As in a Python without sqlite3. The daemon has said so.
            from threadline.daemon.doctor import examine

            checks[:0] = [check.model_dump() for check in examine(home)]
    healthy = all(check["status"] != "failed" for check in checks)
    report({"ok": healthy, "checks": checks})
    for check in () if wants_json() else checks:
        mark = style(*_MARKS[check["status"]])
        click.echo(f"{mark} {check['name']:<9}{style(check['message'])}")
    return 0 if healthy else FAILED


@click.command(cls=Command)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script for tab completion in your shell.

    $ eval "$(threadline completion bash)"    # in ~/.bashrc; likewise for zsh
    $ threadline completion fish | source
    """
    kind = get_completion_class(shell)
    assert kind
    script = kind(ctx.find_root().command, {}, "threadline", "_THREADLINE_COMPLETE").source()
    report({"script": script}, script)

"""daemon, doctor and completion."""

import shlex
from contextlib import suppress
from pathlib import Path

import click
from click.shell_completion import get_completion_class

from threadline.client import Client, DaemonStatus, ThreadlineError
from threadline.home import Home
from threadline.transport import Transport
from threadline_cli.output import FAILED, Command, Group, echo_err, json_option, report, style

_MARKS = {"ok": ("✓", "green"), "warning": ("!", "yellow"), "failed": ("✗", "red")}


def _report_status(as_json: bool, status: DaemonStatus) -> None:
    running = f"The daemon is running, as pid {status['pid']}."
    report(as_json, status, running if status["running"] else "The daemon isn't running.")


def _settled_client() -> Client:
    """Waits for a daemon that has the home but no socket, as just after that was deleted."""
    import psutil

    transport = Transport(Home())
    with suppress(OSError, ValueError, psutil.Error):  # No daemon has the home.
        pid = int(Path(transport.home.lock).read_text())
        if transport.holds_lock(pid) and psutil.Process(pid).status() == psutil.STATUS_STOPPED:
            why = f"The daemon is stopped by a signal. Continue it with: kill -CONT {pid}"
            raise ThreadlineError("no_daemon", why)
        transport.wait_until(lambda: transport.listening() or not transport.holds_lock(pid))
    return Client()


@click.group(cls=Group)
def daemon() -> None:
    """Control the daemon. It starts by itself when needed.

    \b
      threadline daemon status
      threadline daemon stop    # the agents go on
    """


@daemon.command()
@json_option
def start(as_json: bool) -> None:
    """Start it, and return once it listens. Safe to repeat."""
    _report_status(as_json, Client().start_daemon())


@daemon.command()
@json_option
def stop(as_json: bool) -> None:
    """Stop it. Running turns go on, and the next daemon collects them."""
    client = _settled_client()
    ran = client.daemon_status()["running"]
    status = client.stop_daemon()
    if not ran:
        return _report_status(as_json, status)
    from threadline.daemon.service import service_for

    text = "Stopped the daemon. The next command starts another."
    if service_for(Home(), {}).path.exists():
        text += " To start it as a service, with this shell's PATH, run: threadline daemon install"
    return report(as_json, status, text)


@daemon.command()
@json_option
def status(as_json: bool) -> None:
    """Say whether it runs."""
    _report_status(as_json, _settled_client().daemon_status())


@daemon.command()
@click.option("--replace", is_flag=True, help="Take the place of one that runs already.")
@json_option
def run(replace: bool, as_json: bool) -> None:
    """Run it in the foreground."""
    from threadline.daemon import server
    from threadline.router.config_file import load_config

    home = Home()
    if replace:
        load_config(home)  # If this one can't start, the other stays.
        _settled_client().stop_daemon()
    server.run(home, lambda: echo_err(f"Listening on {home.socket}. The log is {home.log}."))


@daemon.command()
@json_option
def install(as_json: bool) -> int:
    """Have systemd or launchd start it at login, and after a crash."""
    from threadline.daemon.service import left_behind, service_for
    from threadline.harness.builtin import HARNESSES
    from threadline.router.config_file import load_config

    load_config(Home())  # Or the service would fail, out of sight.
    variables = HARNESSES.environment()
    service, missed = service_for(Home(), variables), left_behind(variables)
    try:
        problem = service.install()
    except OSError as error:
        why = f"Can't write {service.path}: {error.strerror}."
        raise ThreadlineError("install_failed", why) from None
    result = {"path": str(service.path), "started": not problem, "variables_left_out": missed}
    report(as_json, result, f"Wrote {service.path}{'' if problem else ', and started it'}.")
    if problem:
        commands = " && ".join(map(shlex.join, service.start))
        echo_err(
            f"It couldn't be started ({problem}). From a login session, run: {commands}", "yellow"
        )
    if missed:
        remedy = 'Agents can have them by --env, and Claude by "env" in its settings.json.'
        echo_err(f"The service doesn't get {', '.join(missed)}. {remedy}", "yellow")
    return FAILED if problem else 0


@daemon.command()
@json_option
def uninstall(as_json: bool) -> None:
    """Undo install. It still starts by itself when needed."""
    from threadline.daemon.service import service_for

    service = service_for(Home(), {})
    removed = service.path.exists()
    problem = service.uninstall() if removed else None
    text = f"Removed {service.path}." if removed else "It isn't installed."
    report(as_json, {"path": str(service.path), "removed": removed}, text)
    if problem:
        remedy = f"If it runs, from a login session, run: {shlex.join(service.stop)}"
        echo_err(f"It couldn't be stopped ({problem}). {remedy}", "yellow")


@click.command(cls=Command)
@json_option
def doctor(as_json: bool) -> int:
    """Check the programs, the account, the config and delivery.

    \b
      threadline doctor

    It starts the daemon, which runs a test process in tmux. No model is called.
    """
    home = Home()
    try:
        _settled_client().start_daemon()  # This also replaces an older daemon, which checks less.
        checks = Transport(home).call("GET", "/v1/doctor")  # Its environment is what agents get.
    except ThreadlineError as error:
        checks = [{"name": "daemon", "status": "failed", "message": error.message}]
        with suppress(ImportError):  # As in a Python without sqlite3. The daemon has said so.
            from threadline.daemon.doctor import examine

            checks[:0] = [check.model_dump() for check in examine(home)]
    healthy = all(check["status"] != "failed" for check in checks)
    report(as_json, {"ok": healthy, "checks": checks})
    for check in () if as_json else checks:
        mark = style(*_MARKS[check["status"]])
        click.echo(f"{mark} {check['name']:<9}{style(check['message'])}")
    return 0 if healthy else FAILED


@click.command(cls=Command)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@json_option
@click.pass_context
def completion(ctx: click.Context, shell: str, as_json: bool) -> None:
    """Print the script that completes commands and names.

    \b
      eval "$(threadline completion bash)"    # in ~/.bashrc; likewise for zsh
      threadline completion fish | source
    """
    kind = get_completion_class(shell)
    assert kind
    script = kind(ctx.find_root().command, {}, "threadline", "_THREADLINE_COMPLETE").source()
    report(as_json, {"script": script}, script)

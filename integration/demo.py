"""`make demo`: the three routes on the real `claude`, with no account."""

import json
import shlex

import click

from integration.sandbox import Sandbox


def step(box, comment, *arguments):
    click.secho(f"\n# {comment}", dim=True)
    click.secho(f"$ threadline {shlex.join(arguments)}", bold=True)
    done = box.cli(*arguments)
    click.echo(done.stdout, nl=False)
    click.secho(done.stderr.rstrip(), dim=True, nl=bool(done.stderr))
    if done.returncode:
        raise SystemExit("The demo failed.")


def main():
    click.echo("This runs the real claude in real tmux, in a throwaway home.")
    click.echo(
        "The model is a script on loopback: it needs no account, and its prices are made up."
    )
    box = Sandbox()
    try:
        first = ("send", ".", "Remember the word teal", "--thread", "demo", "--wait")
        step(box, "A new thread: spawn, under a minted session id", *first)
        step(box, "Its session is alive: inject", "send", "demo", "Which word?", "--wait")
        step(box, "End the process", "stop", "demo")
        step(box, "The thread outlives it: resume", "send", "demo", "And now?", "--wait")
        step(box, "The whole conversation", "show", "demo")
        shown = json.loads(box.cli("show", "demo", "--json").stdout)
        routes = ", ".join(message["route"] for message in shown["messages"])
        sessions = {request.session for request in box.model.requests}
        click.echo(f"\nRoutes: {routes}. Sessions that the model saw: {len(sessions)}.")
    finally:
        box.close()
    click.echo("Cleaned up.")


if __name__ == "__main__":
    main()

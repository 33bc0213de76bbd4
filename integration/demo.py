"""`make demo`: the routes, a steered turn, a child and a merge, on the real `claude`.

With --picture, it also draws docs/images/demo.svg from what it printed.
"""

import json
import shlex
import sys
from html import escape

import click

from integration.sandbox import PROJECT, Sandbox, call, tool, until
from integration.turn_kit import until_queued_by_claude

DIM, COMMAND, OUTPUT = "#8b949e", "#79c0ff", "#e6edf3"
steps = []  # The lines of each, with their colours.


def picture(lines):
    width, height = 8 * max(len(line) for line, _ in lines) + 24, 18 * len(lines) + 10
    rows = (
        f'<text x="14" y="{18 * number + 8}" fill="{colour}">{escape(line)}</text>'
        for number, (line, colour) in enumerate(lines)
    )
    frame = f'viewBox="0 0 {width} {height}" font-family="monospace" font-size="13"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>',
            f'<rect width="{width}" height="{height}" rx="8" fill="#161b22"/>',
            "<style>text { white-space: pre }</style>",
            *rows,
            "</svg>\n",
        ]
    )


def step(box, comment, *arguments):
    click.secho(f"\n# {comment}", dim=True)
    click.secho(f"$ threadline {shlex.join(arguments)}", bold=True)
    done = box.cli(*arguments)
    click.echo(done.stdout, nl=False)
    click.secho(done.stderr.rstrip(), dim=True, nl=bool(done.stderr))
    parts = [(f"\n# {comment}", DIM), (f"$ threadline {shlex.join(arguments)}", COMMAND)]
    parts += [(done.stdout, OUTPUT), (done.stderr, DIM)]
    steps.append([(line, colour) for text, colour in parts for line in text.splitlines()])
    if done.returncode:
        raise SystemExit("The demo failed.")


def shown(box, thread="demo"):
    return json.loads(box.cli("show", thread, "--json").stdout)


def script(request):
    """What the model does, beyond remembering a word."""
    if "Hash the passwords" in request.turn:
        how = "bcrypt" if "Use bcrypt" in json.dumps(request.body) else "md5"
        look = tool("Read", file_path="login.py")
        edit = tool("Write", file_path="login.py", content=f"HASH = {how!r}\n")
        return f"[[hold steered]]{look}{edit}[[say The passwords are hashed with {how}.]]"
    if (fixes := "failed the check" in request.turn) or "Add a logout" in request.turn:
        text = f"HASH = 'bcrypt'\n\ndef {'logout' if fixes else 'log_out'}(): ...\n"
        look = "" if fixes else tool("Read", file_path="login.py")
        return look + tool("Write", file_path="login.py", content=text) + "[[say I added it.]]"
    if "Have a child" in request.turn:
        task = call("start_child", task="Write colours.txt")
        return f"{task}[[say I have handed that to a child.]]"
    if 'kind="task"' in request.turn:
        return tool("Write", file_path="colours.txt", content="teal\n") + "[[say I wrote teal.]]"
    return "[[say The child is done.]]" if 'kind="result"' in request.turn else ""


def steer(box):
    """The model is held at its first request, so that the correction is sure to come in time."""

    def states():
        return [message["state"] for message in shown(box, "login")["messages"]]

    (box.folder / "login.py").write_text("HASH = None\n")
    task = ("send", ".", "Hash the passwords", "--thread", "login")
    step(box, "A longer task", *task)
    until(lambda: states() == ["delivered"], pause=0.2)
    step(box, "A correction joins the running turn", "send", "login", "Use bcrypt", "--now")
    until_queued_by_claude(box, "Use bcrypt")
    box.model.release("steered")
    until(lambda: states() == ["answered"] * 2, pause=0.2)
    step(box, "It arrived between two tool calls", "show", "login", "--steps")


def land(box):
    (box.user / ".gitconfig").write_text("[user]\nname = Demo\nemail = demo@example.com\n")
    for command in ("init -q -b main", "add .", "commit -qm Start"):
        box.git(*command.split())
    (box.folder / "colours.txt").write_text("teal\nAn edit of your own, not yet committed\n")
    task = ("send", ".", "Add a logout", "--thread", "logout", "--worktree", "--wait")
    check = ("--check", "grep logout login.py")
    step(box, "In a worktree. The check fails once, and the agent tries again", *task, *check)
    step(box, "One commit lands, beside your uncommitted edit", "merge", "logout")
    click.echo(box.git("log", "--oneline") + box.git("status", "--short"), nl=False)


def main():
    click.echo("This runs the real claude in real tmux, in a throwaway home.")
    click.echo(
        "The model is a script on loopback: it needs no account, and its prices are made up."
    )
    box = Sandbox()
    box.model.prompter = script
    try:
        first = ("send", ".", "Remember the word teal", "--thread", "demo", "--wait")
        step(box, "A new thread: spawn, under a minted session id", *first)
        step(box, "Its session is alive: inject", "send", "demo", "Which word?", "--wait")
        step(box, "End the process", "stop", "demo")
        step(box, "The thread outlives it: resume", "send", "demo", "And now?", "--wait")
        routes = ", ".join(message["route"] for message in shown(box)["messages"])
        sessions = {request.session for request in box.model.requests}
        click.echo(f"\nRoutes: {routes}. Sessions that the model saw: {len(sessions)}.")
        steer(box)
        delegate = ("send", "demo", "Have a child write it down", "--wait")
        step(box, "The agent hands off work, and ends its turn", *delegate)
        until(lambda: [m["state"] for m in shown(box)["messages"]][4:] == ["answered"], pause=0.2)
        step(box, "The child's result has come back on the thread", "show", "demo")
        step(box, "The tree, with what each changed", "threads", "--tree")
        step(box, "The child's patch", "diff", shown(box)["children"][0], "--patch")
        land(box)
    finally:
        box.close()
    click.echo("Cleaned up.")
    if "--picture" in sys.argv:
        lines = [line for one in (*steps[:8], steps[9], *steps[11:]) for line in one]
        (PROJECT / "docs/images/demo.svg").write_text(
            picture(lines).replace(str(box.root), "~"), "utf-8"
        )


if __name__ == "__main__":
    main()

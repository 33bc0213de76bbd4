"""Uses every route, tool and kind of event of a running daemon, and lists what it observed.

The facts have the form that `surface` gives them. Add each new route here before a release.
"""

import http.client
import json
import socket
import sys
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

from integration import a2a_kit
from integration.relays import Relay
from integration.reviewing import repository, write
from integration.sandbox import MEMOIR, call, tool, until
from integration.world import COMMAND_AGENT, script

FEATURES = "[audit]\nenabled = true\n[memory]\nenabled = true\npatience = 60\nmin_length = 2000\n"
TRUST = {"shares": {"program": "full"}, "hold": False, "rate": 100, "day_usd": 2.5}
NESTED = {"trust", "profile", "own"}  # The keys of a request whose values have fixed keys too.
TYPES = {str: "text", bool: "boolean", int: "number", float: "number", list: "list", dict: "object"}


def spoiled(body):
    """Each key's name, with a copy of the body in which that key has a value of the wrong type."""
    for key, value in body.items():
        yield key, body | {key: [[{}]]}
        for inner, changed in spoiled(value) if key in NESTED else ():
            yield f"{key}.{inner}", body | {key: changed}


class Observer:
    """Makes requests as a program would, and keeps the facts that they show."""

    def __init__(self, world):
        self.world, self.facts = world, set()

    @contextmanager
    def open(self, method, path, values):
        with closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(90)
            connection.sock.connect(str(self.world.home / "daemon.sock"))
            if method == "GET":
                connection.request(method, f"{path}?{urlencode(values)}")
            else:
                connection.request(method, path, json.dumps(values))
            yield connection.getresponse()

    def _first_line(self, method, path, values):
        with self.open(method, path, values) as response:
            return response.status, json.loads(response.readline())

    def ask(self, route, word=None, /, **values):
        """`word` fills the `*` in the route. A key counts as read only if a bad value matters."""
        method, path = route.replace("*", word or "").split()
        read = []
        if method != "GET":
            tried = spoiled(values)
            read = [key for key, body in tried if self._first_line(method, path, body)[0] == 400]
        status, answer = self._first_line(method, path, values)
        assert status == 200, f"{route} gave {status}: {answer}"
        for key in values if method == "GET" else ():
            if self._first_line(method, path, values | {key: "nonsense"}) != (status, answer):
                read.append(key)
        self.facts |= {f"route {route}: takes {key}" for key in read}
        self.note(f"route {route}", answer)
        return answer

    def refusal(self, route, /, **values):
        status, answer = self._first_line(*route.split(), values)
        self.note(f"error {status} {answer['error']['code']}", answer)

    def command(self, words, *arguments):
        answer = self.world.json(*words.split(), *arguments)
        assert not (isinstance(answer, dict) and [*answer] == ["error"]), f"{words}: {answer}"
        self.note(f"output of {words}", answer)
        return answer

    def note(self, subject, answer):
        self.facts.add(f"{subject}: gives {TYPES[type(answer)]}")
        for item in answer if isinstance(answer, list) else [answer]:
            self.facts |= {f"{subject}: gives key {key}" for key in item}
        self._note_values("", answer)

    def _note_values(self, parent, value):
        """Nested keys are listed by their parent, since when a parent is null depends on timing."""
        if isinstance(value, list):
            for item in value:
                self._note_values(parent, item)
        elif isinstance(value, dict):
            for key, item in value.items():
                name = f"{parent}.{key}" if parent else key
                self.facts.add(f"json {name}: exists")
                if item is not None:
                    self.facts.add(f"json {name}: {TYPES[type(item)]}")
                self._note_values(key, item)


class Tour(Observer):
    """One home's life, in which each step builds on those before."""

    def run(self, guest):
        (self.world.bin / "memoir-mcp").symlink_to(MEMOIR)
        a2a_kit.serve(self.world, f"{FEATURES}[peers]\nkeep = 0.2\n")
        repository(self.world)
        self.agents()
        self.expiry()
        self.claude_turns()
        self.approvals()
        self.own_session()
        self.program_turns()
        self.children()
        self.reviews()
        self.memory()
        self.a2a()
        self.peers(guest)
        self.threads()
        self.audit()
        self.events()
        self.daemon()
        return self.facts

    def agents(self):
        folder, program = str(self.world.folder), [sys.executable, str(COMMAND_AGENT)]
        profile = {"folder": folder, "harness": "claude", "interactive": False, "access": "full"}
        profile |= {"model": "sonnet", "env": {"MODE": "example"}, "args": []}
        self.ask("POST /v1/agents", name="bot", profile=profile)
        self.command("agent add", "program", folder, "--harness", "command", "--", *program)
        for name in ("first", "second"):
            self.world.client.add_agent(name, folder)
        self.ask("GET /v1/agents")
        self.command("agent list")
        self.ask("DELETE /v1/agents/*", "first")
        self.command("agent remove", "second")
        self.world.default = "bot"

    def expiry(self):
        holder = a2a_kit.Holder(self.world, "late", "program", hold=True)
        holder.reaches(holder.start("Hello"), "REJECTED")
        a2a_kit.serve(self.world, FEATURES)

    def claude_turns(self):
        world = self.world
        flags = dict.fromkeys(("latest", "branch", "worktree", "no_reply"), False)
        sent = self.ask(
            "POST /v1/messages", target="bot", text="Hi", thread="demo", id="1", **flags
        )
        world.final(sent["id"])
        for offered in world.last.body["tools"]:
            if (name := offered["name"].removeprefix("mcp__threadline__")) != offered["name"]:
                schema = offered["input_schema"]
                taken = [f"takes {key}, {one['type']}" for key, one in schema["properties"].items()]
                required = [f"requires {key}" for key in schema.get("required", ())]
                self.facts |= {f"tool {name}: {fact}" for fact in ["exists", *taken, *required]}
        self.ask("POST /v1/threads/*/audit", "demo", task="Write it down", id="1", utc_offset=0)
        paths = ("project.style.colour", "project.style.font", "project.style.size")
        steps = [call("memory_remember", path=path, content="Teal.") for path in paths]
        steps.append(tool("Write", file_path="colours.txt", content="teal\n"))
        message = world.ask("".join(steps) + " and so on" * 200)["id"]  # Long enough to capture.
        self.ask("GET /v1/messages/*", message)
        self.ask("GET /v1/messages/*/wait", message)
        self.command("wait", message)
        self.ask("GET /v1/threads/*/diff", "demo", message=message, patch=True)
        self.command("diff", "demo")
        wait = "until [ -e ../go ]; do sleep 0.05; done"
        background = world.send(tool("Bash", command=f"sh -c '{wait}'", run_in_background=True))
        self.ask("POST /v1/approvals/*/approve", self._approval(), always=True)
        world.final(background)
        (world.root / "go").touch()
        until(lambda: world.client.show("demo")["remarks"], "a remark")

    def _approval(self):
        return until(self.world.client.approvals, "an approval")[0]["id"]

    def approvals(self):
        steps = [tool("Bash", command=f"bash -c 'echo {number} > ../ran'") for number in range(3)]
        message = self.world.send("".join(steps))
        self.world.waits_on(message, "approval")
        self.ask("GET /v1/messages/*", message)
        self.ask("GET /v1/approvals")
        self.command("approvals")
        self.ask("GET /v1/threads/*", "demo")
        self.ask("POST /v1/approvals/*/deny", self._approval(), note="Not now")
        self.command("deny", self._approval())
        self.command("approve", self._approval())
        self.note("denied receipt", self.world.final(message))

    def own_session(self):
        world = self.world
        own = {"harness": "claude", "folder": str(world.folder), "env": world.env, "umask": 0o22}
        own["args"] = ["--permission-mode", "acceptEdits"]
        self.ask("POST /v1/screens", thread="own", own=own, own_pane=False)
        self.command("attach", "own", "--detach")
        self.command("claude", "--name", "own", "--detach")
        self.command("audit start", "own", "Type it in")
        typed = tool("Write", file_path="typed.txt", content="x")
        world.model.prompter = lambda request: typed if "MK-typed" in request.turn else ""
        screen = world.screen("own")
        screen.submit("MK-typed")
        screen.shows("seen: MK-typed")
        self.command("stop", "own")
        self.command("audit end", "own")

    def program_turns(self):
        world = self.world
        world.default = "program"
        parts = [{"text": "a"}, {"data": 1}, {"raw": "aGk=", "filename": "hi.txt"}]
        steps = [
            {"type": "progress", "text": "Halfway"},
            {"type": "artifact", "name": "out", "parts": parts},
            {"type": "answer", "text": "Done", "usd": 0.01},
        ]
        self.command("send", "program", script(*steps), "--thread", "job", "--wait")
        failed = world.ask(script({"type": "fail", "text": "No"}), "job")["id"]
        world.final(self.ask("POST /v1/messages/*/retry", failed, id="2")["id"])
        self.command("retry", failed, "--wait")
        running = world.send(script({"type": "confirm"}), "job")
        world.reaches(running, "delivered")
        self.command("cancel", world.send("Never mind", "job"))
        self.ask("POST /v1/messages/*/cancel", running)
        world.final(running)

    def children(self):
        client = self.world.client
        self.command("branch", "job", "Look into it", "--name", "copy", "--worktree", "--wait")
        self.ask("GET /v1/threads/*", "copy")
        question = script({"type": "ask", "text": "Which one?"})
        for action in ("finish", "abandon", "promote"):
            children = [client.branch("job", question) for _ in range(2)]
            for child in children:
                until(lambda: client.receipt(child["id"])["reply"], "a question")  # noqa: B023
            self.ask(f"POST /v1/threads/*/{action}", children[0]["thread"])
            self.command(action, children[1]["thread"])

    def reviews(self):
        self.ask("POST /v1/ui/links", url=self.ask("POST /v1/ui", new_token=True)["url"])
        self.command("ui", "--no-open")
        scope = {"source": "base", "base": "main", "files": ["app.py"], "id": "1"}
        write(self.world, {"app.py": "changed = True\n"})
        review = self._open_review(self.ask("POST /v1/threads/*/review", "job", **scope))
        words = {"category": "bug", "severity": "high", "comment": "Why?"}
        where = {"file": 0, "side": "new", "start": 1, "end": 1}
        kept, dropped = (f"f-{digit * 16}" for digit in "ab")
        for finding in (kept, dropped):
            self.ask("POST /v1/reviews/*/findings", review, id=finding, **where, **words)
        self.ask("POST /v1/findings/*", kept, **words)
        self.ask("DELETE /v1/findings/*", dropped)
        self.world.final(self.ask("POST /v1/reviews/*/submit", review, notes="See")["message"])
        self.ask("GET /v1/threads/*/findings", "job")
        self.ask("POST /v1/findings/*/resolve", kept)
        self.ask("POST /v1/findings/*/reopen", kept)

        def another():
            return self._open_review(self.world.client.review("job", source="unstaged"))

        self.ask("POST /v1/reviews/*/cancel", another(), discard=True)
        another()
        self.ask("DELETE /v1/threads/*/review", "job")
        another()
        self.command("review", "job", "--cancel")

    def _open_review(self, review):
        def state():
            return self.ask("GET /v1/reviews/*/wait", review["id"])["review"]["state"]

        until(lambda: state() == "open", "the review to open")
        return review["id"]

    def memory(self):
        def captured():
            captures = self.world.client.memory_status(thread="demo")["captures"]
            return captures and all(one["ended_at"] for one in captures)

        until(captured, "the captures to end")
        write(self.world, {"README.md": "# Shop\n\nShop sells hats.\n"})
        places = {"colour": {"folder": str(self.world.folder)}, "font": {"thread": "demo"}}
        for name, where in places.items():
            self.ask("GET /v1/memory", **where)
            self.ask("GET /v1/memory/facts", query="teal", limit=5, **where)
            self.ask("POST /v1/memory/forget", path=f"project.style.{name}", **where)
            self.ask("POST /v1/memory/onboard", id=f"o-{'a' * 16}", **where)
        self.command("memory status")
        self.command("memory recall")
        self.command("memory forget", "project.style.size")
        self.command("memory onboard")

    def a2a(self):
        made = self.ask("POST /v1/a2a/tokens", name="robot", trust=TRUST)
        url, token = made["server"]["agents"]["program"], made["token"]
        self.ask("POST /v1/a2a/agents", name="first", url=url, token=token)
        self.command("a2a token", "other", "--agent", "bot")
        self.ask("GET /v1/a2a")
        self.command("a2a list")
        self.ask("DELETE /v1/a2a/agents/*", "first")
        self.command("a2a add", "second", url, "--token", token)
        self.command("a2a remove", "second")
        holder = a2a_kit.Holder(self.world, agent="program")
        holder.call("CancelTask", id=holder.ask(script({"type": "ask", "text": "Which?"}))["id"])

    def peers(self, guest):
        world, url = self.world, Relay(guest).url
        self.ask("POST /v1/relay", url=url, token="unused")
        self.command("relay use", url)
        self.ask("GET /v1/relay")
        self.ask("POST /v1/invitations", name="carol", trust=TRUST, expires=60)
        self.command("invite", "dave", "--agent", "bot")
        guest.client.use_relay(url)
        guest.agent("command")
        code = guest.client.invite("alice", ["bot"], "full")["code"]
        self.ask("POST /v1/peers", code=code, name="bob", token="unused", timeout=60)
        self.ask("POST /v1/peers/*/share", "bob", trust=TRUST | {"hold": True}, remove=[])
        self.command("peer share", "bob", "--agent", "bot")
        self.command("peer unshare", "bob", "--agent", "bot")
        self.ask("GET /v1/peers")
        self.command("peers")
        guest.default = "program@alice"
        rejected = guest.send("Hello", "rejected")
        world.client.deny(self._approval())
        guest.final(rejected)
        self.ask("GET /v1/names")
        self.ask("POST /v1/peers/*/revoke", "bob")
        self.command("peer revoke", "other")
        self.ask("POST /v1/identity/reset")
        self.command("peer reset", "--yes")

    def threads(self):
        found = {"folder": str(self.world.folder), "search": "teal", "parent": "job"}
        for key, value in (found | {"since": 1, "archived": True, "limit": 5}).items():
            self.ask("GET /v1/threads", **{key: value})
        self.command("threads")
        self.ask("GET /v1/threads/*", "job", mark_read=False)
        self.command("show", "job")
        self.ask("POST /v1/threads/*/read", "job", until=datetime.now(UTC).isoformat())
        self.ask("POST /v1/threads/*/title", "job", title="A job")
        self.command("title", "job", "The job")
        self.ask("POST /v1/threads/*/stop", "demo", cancel_queued=True)
        self.ask("POST /v1/threads/*/continue", "job", budget=1)
        self.command("continue", "job")
        self.ask("POST /v1/threads/*/revoke", "demo")
        for action in ("pin", "unpin", "archive"):
            self.ask(f"POST /v1/threads/*/{action}", "job")
            self.command(action, "job")
        for name in ("first", "second"):
            self.world.ask("Hello", name)
        self.ask("DELETE /v1/threads/*", "first")
        self.command("delete", "second")
        self.refusal("GET /v1/threads/first")
        self.refusal("POST /v1/messages")
        self.refusal("POST /v1/threads/demo/finish")
        self.note("error of a command", self.world.json("show", "first"))

    def audit(self):
        self.ask("POST /v1/audits/*/corrections", "demo", text="Spell it colour", id="2")
        self.command("audit correct", "demo", "And grey")
        self.ask("GET /v1/audits/*", "demo", what="full", level=1)
        self.command("audit recover", "demo")
        write(self.world, {".env": "A=1"})
        self.ask("POST /v1/audits/*/end", "demo", id="3")
        # The last of these days ends in an hour, so it holds the whole tour at any time of day.
        now = datetime.now(UTC)
        ends = [(now + timedelta(days=days, hours=1)).timestamp() for days in range(-8, 1)]
        self.ask("POST /v1/audit-report", date=str(now.date()), review=True, midnights=ends)
        self.command("audit report")

    def events(self):
        self.ask("GET /v1/events", thread="demo", after=0)
        self.world.client.set_title("demo", last := "The end")
        with self.open("GET", "/v1/events", {"after": 0}) as response:
            for line in map(json.loads, response):
                if event := line.get("event"):
                    if event["kind"] == "touched":  # The manual leaves its data to the audit.
                        event["data"] = {}
                    self.note("line of /v1/events", line)
                    self.note(f"event {event['kind']}", event["data"])
                    if event["data"].get("title") == last:
                        break

    def daemon(self):
        self.ask("GET /v1/doctor")
        self.command("doctor")
        self.command("completion", "bash")
        self.ask("GET /v1/daemon")
        self.command("daemon status")
        self.ask("POST /v1/daemon/start")
        self.command("daemon start")
        with self.open("GET", "/v1/events", {}) as response:
            self.ask("POST /v1/daemon/restart", python=sys.executable)
            response.read()
        until(lambda: self.world.client.daemon_status()["running"], "the new daemon")
        with self.open("GET", "/v1/events", {}) as response:
            self.ask("POST /v1/daemon/stop")
            self.note("line of /v1/events", [*map(json.loads, response)][-1])
        self.command("daemon stop")

"""The Python way in. It needs only the standard library, and starts the daemon when needed.

from threadline.client import Client

client = Client()
receipt = client.send(".", "Which tests are slow?", thread="speed")
print(client.wait(receipt["id"])["reply"])
"""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast
from urllib.parse import quote, urlencode

from threadline.core.errors import NotFoundError, ThreadlineError, UsageError
from threadline.core.states import FINAL
from threadline.core.text import check_message, is_folder
from threadline.home import Home
from threadline.shapes import (
    Agent,
    Approval,
    Changes,
    Conversation,
    DaemonStatus,
    Event,
    Invitation,
    Peer,
    Receipt,
    Relay,
    Screen,
    Thread,
)
from threadline.transport import Transport, Unreachable

__all__ = [
    "FINAL",
    "Agent",
    "Approval",
    "Changes",
    "Client",
    "Conversation",
    "DaemonStatus",
    "Event",
    "Invitation",
    "NotFoundError",
    "Peer",
    "Receipt",
    "Relay",
    "Screen",
    "Thread",
    "ThreadlineError",
    "UsageError",
    "WaitTimeout",
]

_DAEMON_STOPPED = "The daemon was stopped. Start it with: threadline daemon start"


class WaitTimeout(ThreadlineError):
    """The wait ran out. The message lives on, as `receipt` shows."""

    def __init__(self, receipt: Receipt) -> None:
        message, state = receipt["id"], receipt["state"]
        super().__init__(
            "timeout",
            f"Timed out, but it is still {state}. Wait on with: threadline wait {message}",
        )
        self.receipt = receipt


def _path(kind: str, word: str, action: str = "") -> str:
    if not word:
        raise UsageError("bad_usage", f"An empty word names no {kind[:-1]}. Give its id.")
    return f"/v1/{kind}/{quote(os.fsencode(word), safe='')}{action}"


def _query(**values: object) -> str:
    given = {name: value for name, value in values.items() if value is not None}
    return "?" + urlencode(given, errors="replace")


def _absolute(folder: str | os.PathLike[str]) -> str:
    try:
        return os.path.abspath(os.path.expanduser(folder))
    except FileNotFoundError:
        raise NotFoundError(
            "no_folder", "This folder no longer exists. Change to another."
        ) from None


def _trust(
    agents: Sequence[str], access: str, hold: bool | None, rate: int | None, day_usd: float | None
) -> dict[str, object]:
    trust = {
        "shares": dict.fromkeys(agents, access),
        "hold": hold,
        "rate": rate,
        "day_usd": day_usd,
    }
    return {name: value for name, value in trust.items() if value is not None}


class Client:
    """Any method may raise ThreadlineError. A thread is given by name, id or prefix of an id."""

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self._transport = Transport(Home(home))

    # Messages

    def send(
        self,
        target: str,
        text: str,
        *,
        thread: str | None = None,
        id: str | None = None,
        latest: bool = False,
        worktree: bool = False,
        no_reply: bool = False,
    ) -> Receipt:
        """Returns once the message is on disk. Sending again with the same `id` does nothing.

        With `latest`, the target is a folder, and its most recent thread is continued.
        """
        target = _absolute(target) if latest or is_folder(target) else target
        more = {"latest": latest, "worktree": worktree, "no_reply": no_reply}
        return self._send(text, id, target=target, thread=thread, **more)

    def branch(
        self,
        thread: str,
        text: str,
        *,
        name: str | None = None,
        id: str | None = None,
        worktree: bool = False,
    ) -> Receipt:
        """Starts a child of the thread. The receipt's `thread` is the child."""
        return self._send(text, id, target=thread, thread=name, worktree=worktree, branch=True)

    def receipt(self, message: str) -> Receipt:
        return cast(Receipt, self._transport.call("GET", _path("messages", message)))

    def wait(
        self,
        message: str,
        timeout: float | None = None,
        on_progress: Callable[[Receipt, Event | None], object] | None = None,
    ) -> Receipt:
        """The final receipt, or WaitTimeout. It outlasts any restart of the daemon."""
        deadline = None if timeout is None else time.monotonic() + timeout
        receipt: Receipt | None = None
        with suppress(TimeoutError):
            for line in self._follow(lambda: _path("messages", message, "/wait"), deadline):
                if "timeout" in line:  # A session's wait has a limit of the daemon's.
                    break
                receipt = cast(Receipt | None, line.get("receipt", receipt))
                if receipt is None:
                    continue
                if line.get("stopping"):
                    receipt["waiting_on"] = {"code": "daemon", "message": _DAEMON_STOPPED}
                if receipt["state"] in FINAL:
                    return receipt
                if on_progress:
                    on_progress(receipt, line.get("event"))
        raise WaitTimeout(receipt or self.receipt(message))

    def cancel(self, message: str) -> Receipt:
        """Takes it out of the queue, or interrupts its turn. The receipt tells what came of it."""
        return cast(Receipt, self._transport.call("POST", _path("messages", message, "/cancel")))

    def retry(self, message: str) -> Receipt:
        """Sends a finished message's text again, as a new message."""
        path, body = _path("messages", message, "/retry"), {"id": os.urandom(16).hex()}
        return cast(Receipt, self._transport.call("POST", path, body))

    # Threads

    def threads(
        self,
        *,
        folder: str | os.PathLike[str] | None = None,
        since: float | None = None,
        search: str | None = None,
        parent: str | None = None,
        archived: bool = False,
        limit: int = 200,
    ) -> list[Thread]:
        """The most recently active first. `since` is Unix time. A search takes in the archive."""
        where = folder and _absolute(folder)
        query = _query(
            folder=where, since=since, search=search, parent=parent, archived=archived, limit=limit
        )
        return cast(list[Thread], self._transport.call("GET", f"/v1/threads{query}"))

    def show(self, thread: str, *, mark_read: bool = False) -> Conversation:
        path = _path("threads", thread, _query(mark_read=mark_read))
        return cast(Conversation, self._transport.call("GET", path))

    def watch(self, thread: str | None = None, *, after: int | None = None) -> Iterator[Event]:
        """Events for ever, from now or after that `seq`, with none missed across a restart."""

        def path() -> str:
            return "/v1/events" + _query(thread=thread, after=after)

        for line in self._follow(path, None):
            after = line.get("after", after)
            if "event" in line:
                yield line["event"]

    def stop(self, thread: str, *, cancel_queued: bool = False) -> Thread:
        """Cancels the running turn, and returns once the process is gone. The thread lives on."""
        return self._act(thread, "stop", cancel_queued=cancel_queued)

    def continue_thread(self, thread: str, *, budget: float | None = None) -> Thread:
        """Ends a pause: for a lapsed login, or at a limit. `budget` is how many dollars more."""
        return self._act(thread, "continue", budget=budget)

    def finish(self, thread: str) -> Thread:
        """Sends a child's last answer to its parent, once its open messages have ended."""
        return self._act(thread, "finish")

    def abandon(self, thread: str) -> Thread:
        return self._act(thread, "abandon")

    def promote(self, thread: str) -> Thread:
        return self._act(thread, "promote")

    def set_title(self, thread: str, title: str) -> Thread:
        """No model changes it afterwards."""
        return self._act(thread, "title", title=title)

    def diff(self, thread: str, *, message: str | None = None) -> Changes:
        """What the thread has changed so far, or what that message's turn did."""
        path = _path("threads", thread, "/diff" + _query(message=message))
        return cast(Changes, self._transport.call("GET", path, slow=True))

    def patch(self, thread: str, *, message: str | None = None) -> tuple[bytes, Changes]:
        """For `git apply`, with the summary of what it holds."""
        import base64

        path = _path("threads", thread, "/diff" + _query(message=message, patch=True))
        changes = self._transport.call("GET", path, slow=True)
        return base64.b64decode(changes.pop("patch_base64")), cast(Changes, changes)

    def archive(self, thread: str) -> Thread:
        return self._act(thread, "archive")

    def pin(self, thread: str) -> Thread:
        return self._act(thread, "pin")

    def unpin(self, thread: str) -> Thread:
        return self._act(thread, "unpin")

    def delete(self, thread: str) -> Thread:
        """Removes the thread and its messages for good. A worktree with unmerged work stays."""
        return cast(Thread, self._transport.call("DELETE", _path("threads", thread)))

    # Screens

    def attach(self, thread: str, *, own_pane: bool = False) -> Screen:
        """Puts the thread on screen in tmux, once a headless turn has ended.

        With `own_pane`, unless it is on screen already, run the returned command in your pane.
        """
        return self._open({"thread": thread, "own_pane": own_pane})

    def claude(self, name: str, args: Sequence[str] = (), *, own_pane: bool = False) -> Screen:
        """As `attach`. A new name starts Claude with this process's folder and environment."""
        os.umask(umask := os.umask(0o077))  # It can only be read by setting it.
        own = {"harness": "claude", "folder": _absolute("."), "args": list(args), "umask": umask}
        return self._open(
            {"thread": name, "own": {**own, "env": dict(os.environ)}, "own_pane": own_pane}
        )

    # Approvals

    def approvals(self) -> list[Approval]:
        """Those that wait, the oldest first."""
        return cast(list[Approval], self._transport.call("GET", "/v1/approvals"))

    def approve(self, approval: str, *, always: bool = False) -> Approval:
        """With `always`, its `rules` are allowed in its thread from now on."""
        path = _path("approvals", approval, "/approve")
        return cast(Approval, self._transport.call("POST", path, {"always": always}))

    def deny(self, approval: str, note: str | None = None) -> Approval:
        path = _path("approvals", approval, "/deny")
        return cast(Approval, self._transport.call("POST", path, {"note": note}))

    def revoke(self, thread: str) -> Thread:
        """Takes back all that `always` has allowed there."""
        return self._act(thread, "revoke")

    # Agents

    def add_agent(
        self,
        name: str,
        folder: str | os.PathLike[str],
        *,
        harness: str = "claude",
        interactive: bool = False,
        access: str = "full",
        model: str | None = None,
        env: Mapping[str, str] | None = None,
        args: Sequence[str] = (),
    ) -> Agent:
        profile = {
            "folder": _absolute(folder),
            "harness": harness,
            "interactive": interactive,
            "access": access,
            "model": model,
            "env": dict(env or {}),
            "args": list(args),
        }
        body = {"name": name, "profile": profile}
        return cast(Agent, self._transport.call("POST", "/v1/agents", body))

    def agents(self) -> list[Agent]:
        return cast(list[Agent], self._transport.call("GET", "/v1/agents"))

    def remove_agent(self, name: str) -> Agent:
        """Its threads live on, with the settings that they began with."""
        return cast(Agent, self._transport.call("DELETE", _path("agents", name)))

    # Peers

    def relay(self) -> Relay:
        return cast(Relay, self._transport.call("GET", "/v1/relay"))

    def use_relay(self, url: str, *, token: str | None = None) -> Relay:
        return cast(Relay, self._transport.call("POST", "/v1/relay", {"url": url, "token": token}))

    def invite(
        self,
        name: str,
        agents: Sequence[str] = (),
        access: str = "read",
        *,
        hold: bool = False,
        rate: int | None = None,
        day_usd: float | None = None,
        expires: float = 86400,
    ) -> Invitation:
        body = {
            "name": name,
            "trust": _trust(agents, access, hold, rate, day_usd),
            "expires": expires,
        }
        return cast(Invitation, self._transport.call("POST", "/v1/invitations", body))

    def join(self, code: str, name: str, *, token: str | None = None, timeout: float = 30) -> Peer:
        """If the inviter doesn't answer in time, the peer is still `joining`."""
        body = {"code": code, "name": name, "token": token, "timeout": timeout}
        return cast(Peer, self._transport.call("POST", "/v1/peers", body, slow=True))

    def peers(self) -> list[Peer]:
        """Asks each whether it is there, and waits up to 3 seconds for the answers."""
        return cast(list[Peer], self._transport.call("GET", "/v1/peers"))

    def share(
        self,
        peer: str,
        agents: Sequence[str] = (),
        access: str = "read",
        *,
        hold: bool | None = None,
        rate: int | None = None,
        day_usd: float | None = None,
    ) -> Peer:
        """What isn't given stays as it is."""
        body = {"trust": _trust(agents, access, hold, rate, day_usd)}
        return cast(Peer, self._transport.call("POST", _path("peers", peer, "/share"), body))

    def unshare(self, peer: str, agents: Sequence[str]) -> Peer:
        body = {"remove": list(agents)}
        return cast(Peer, self._transport.call("POST", _path("peers", peer, "/share"), body))

    def revoke_peer(self, peer: str) -> Peer:
        return cast(Peer, self._transport.call("POST", _path("peers", peer, "/revoke")))

    def reset_key(self) -> Relay:
        return cast(Relay, self._transport.call("POST", "/v1/identity/reset"))

    # The daemon

    def daemon_status(self) -> DaemonStatus:
        try:
            return cast(DaemonStatus, self._transport.ask("GET", "/v1/daemon"))
        except Unreachable:
            return {"running": False, "pid": None}

    def start_daemon(self) -> DaemonStatus:
        return cast(DaemonStatus, self._transport.call("POST", "/v1/daemon/start"))

    def stop_daemon(self) -> DaemonStatus:
        """Returns once it has gone. The agents go on."""
        with suppress(Unreachable):
            pid = self._transport.ask("POST", "/v1/daemon/stop")["pid"]
            self._transport.wait_until(lambda: not self._transport.holds_lock(pid))
        return {"running": False, "pid": None}

    def _send(self, text: str, id: str | None, **body: object) -> Receipt:
        check_message(text)
        key = os.urandom(16).hex() if id is None else id  # So that our own retries are safe.
        body |= {"text": text, "id": key}
        return cast(Receipt, self._transport.call("POST", "/v1/messages", body))

    def _act(self, thread: str, action: str, **body: object) -> Thread:
        path = _path("threads", thread, f"/{action}")
        return cast(Thread, self._transport.call("POST", path, body, slow=action == "finish"))

    def _open(self, body: dict[str, object]) -> Screen:
        return cast(Screen, self._transport.call("POST", "/v1/screens", body, slow=True))

    def _follow(self, path: Callable[[], str], deadline: float | None) -> Iterator[dict[str, Any]]:
        """A stream's lines, across daemons. Raises TimeoutError at the deadline."""

        def time_left() -> float | None:
            if deadline is not None and deadline <= time.monotonic():
                raise TimeoutError
            return deadline and min(max(deadline - time.monotonic(), 0.001), 1e9)

        while True:
            stopped = False
            with suppress(Unreachable):
                for line in self._transport.lines("GET", path(), None, time_left):
                    stopped = "stopping" in line
                    yield line
            # A daemon that crashed is started again. One that was told to stop is left stopped.
            while stopped and not self._transport.listening():
                time.sleep(min(time_left() or 0.2, 0.2))
            self._transport.start()

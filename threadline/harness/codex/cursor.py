"""Turns the app server's output into events, and into the state that a new daemon needs."""

import json
from collections.abc import Iterator
from dataclasses import replace

from pydantic import AliasChoices, Field

from threadline.core import session_events as events
from threadline.core.models import Cost, Denial, Reason
from threadline.core.session_events import Event
from threadline.core.text import append_text
from threadline.harness.codex import access, install, vocabulary
from threadline.harness.codex.runs import Run
from threadline.harness.cursor import Cursor
from threadline.harness.path_policy import PathPolicy
from threadline.harness.rows import Row

UNRESUMABLE = "Codex can't read the session's rollout."
_CONFIG_NAMES = AliasChoices("config", "theirs")  # Release 0.1.0 stored the second name.


class ServerCursor(Cursor):
    """All that the app server's output has shown so far."""

    greeted: bool = False  # The server has answered `initialize`.
    config: access.OwnerConfig | None = Field(None, validation_alias=_CONFIG_NAMES)
    thread: str | None = None  # Codex's id for the session.
    failure: str | None = None  # Why the thread can't be opened.
    skills: dict[str, list[str]] = Field({})  # The names of the skills, by the latest input.
    run: Run | None = None
    turns: dict[str, str] = Field({})  # The running turn of our thread, and of each subagent's.
    subagents: dict[str, str] = Field({})  # The call that started each subagent's thread.
    interrupted: dict[str, str] = Field({})  # Each thread's latest interrupted turn.
    commands: dict[str, tuple[str, str]] = Field({})  # Each running command's turn and process.
    patches: dict[str, list[Row]] = Field({})  # A request to apply a patch omits its changes.
    replies: list[Row] = Field([])  # Unsent replies to requests that don't need the owner.
    rules: list[str] = Field([])  # What the owner has allowed for good.
    tokens: dict[str, int] = Field({})  # Each thread's total, which gives a repeated report away.
    cost: Cost | None = None
    resets_at: float | None = None  # Set while the account has spent an allowance.
    output_lost: bool = False  # After one failed write, the app server prints no more.

    def apply_delta(self, line: Row) -> bool:
        """Returns False if the line is anything but a piece of a message that is being written."""
        if line.get("method") != "item/agentMessage/delta":
            return False
        if self.run and line["params"]["threadId"] == self.thread:
            append_text(self.run, "unfinished", line["params"]["delta"])
        return True

    def apply(self, line: Row, launch: str, policy: PathPolicy | None) -> Iterator[Event]:
        match line:
            case {"method": str(), "id": _}:
                yield from self._request(line, policy)
            case {"method": str(method), "params": {"threadId": str(thread)} as params}:
                ours, at = thread == self.thread, line.get("emittedAtMs", 0) / 1000 or None
                parent = None if ours else self.subagents.get(thread, thread)
                found = list(self._from_our_thread(method, params) if ours else ())
                for event in (*found, *self._from_any_thread(method, thread, params)):
                    yield _placed(event, parent, at)
            case {"method": "account/rateLimits/updated", "params": {"rateLimits": dict(limits)}}:
                self.resets_at = vocabulary.reset_time(limits)
            case {"id": str(name), "result": dict(result)}:
                yield from self._result(name, result, launch, policy)
            case {"id": str(name), "error": {"message": str(why)}}:
                yield from self._error(name, why)

    def _result(
        self, name: str, result: Row, launch: str, policy: PathPolicy | None
    ) -> Iterator[Event]:
        """Handles the reply to a request. The id is the name that `AppServer` gave the request."""
        match name.split("-"):
            case ["greet"]:
                self.greeted = install.is_recent(result["userAgent"])
                self.failure = None if self.greeted else install.TOO_OLD
            case ["config"]:
                self.config = access.OwnerConfig.of(result)
            case ["open"] if policy and not access.restrictions_applied(launch, result):
                self.failure = "Codex overruled the settings of this access level."
            case ["open"]:
                self.thread = result["thread"]["id"]
                yield events.Opened(result["thread"]["id"], result["thread"]["path"])
            case ["skills", input_id]:
                found = (skill["name"] for entry in result["data"] for skill in entry["skills"])
                self.skills = {input_id: list(found)}
            case ["turn", input_id]:
                self._run(result["turn"]["id"]).input_id = input_id

    def _error(self, name: str, why: str) -> Iterator[Event]:
        match name.split("-"):
            case ["open"] if why.startswith(("no rollout found", "failed to read thread")):
                self.failure = UNRESUMABLE
            case ["open"] if "lastTurnId" in why:  # The place of a fork is gone.
                self.failure = UNRESUMABLE
            case ["greet" | "config" | "open"] | ["skills", _]:
                self.failure = why
            case ["turn", input_id]:
                yield events.Ended(input_id, "api_error", why, forgotten=True)

    def _request(self, request: Row, policy: PathPolicy | None) -> Iterator[Event]:
        """Handles a request from Codex: decides it by the policy or a rule, or asks the owner."""
        changes = self.patches.get((request.get("params") or {}).get("itemId", ""), [])
        if (asked := vocabulary.permission_request(request, changes)) is None:
            error = {"code": -32601, "message": "Nobody is here to answer that."}
            self.replies.append({"id": request["id"], "error": error})
            return
        if policy:
            assert self.config
            paths, protected = vocabulary.paths_of(changes), self.config.instruction_files
            allowed = bool(paths) and all(policy.may_write(path, protected) for path in paths)
            if self.run and not allowed:
                self.run.denied.append(Denial(tool=asked.tool, detail=asked.detail))
        elif not (allowed := any(rule in self.rules for rule in asked.rules)):
            yield asked
            return
        result = vocabulary.verdict(asked.tool, allowed=allowed)
        self.replies.append({"id": request["id"], "result": result})

    def _from_any_thread(self, method: str, thread: str, params: Row) -> Iterator[Event]:
        match method, params:
            case "turn/started", _:
                self.turns[thread] = params["turn"]["id"]
            case "turn/completed", _:
                self.turns.pop(thread, None)
                if params["turn"]["status"] == "interrupted":
                    self.interrupted[thread] = params["turn"]["id"]
            case "item/started", {"item": item}:
                yield from vocabulary.tools_used(item)
                if item["type"] == "fileChange":
                    self.patches[item["id"]] = item["changes"]
                elif item.get("processId"):
                    self.commands[item["id"]] = params["turnId"], item["processId"]
            case "item/completed", {"item": item}:
                self.patches.pop(item["id"], None)
                self.commands.pop(item["id"], None)
                yield from self._follow_subagents(item)
                if item["type"] == "agentMessage" and thread != self.thread:
                    yield events.Wrote(item["text"])
                yield from vocabulary.tools_done(item)
            case "serverRequest/resolved", _:
                yield events.PermissionWithdrawn(json.dumps(params["requestId"]))
            case "thread/tokenUsage/updated", {"tokenUsage": usage}:
                # The last report is made again on a resume, and after an error.
                total = usage["total"]["totalTokens"]
                if self.turns.get(thread) == params["turnId"] and total != self.tokens.get(thread):
                    self.cost = (self.cost or Cost()) + vocabulary.cost_of(usage["last"])
                self.tokens[thread] = total

    def _follow_subagents(self, item: Row) -> Iterator[Event]:
        match item:
            case {"type": "subAgentActivity", "kind": "started", "agentThreadId": str(thread)}:
                self.subagents[thread] = item["id"]
                yield events.ToolUsed("subagent", item["agentPath"], writes=False, call=item["id"])
            case {"type": "subAgentActivity", "kind": "completed" | "interrupted" as how}:
                call = self.subagents.get(item["agentThreadId"], "")
                yield events.ToolDone(call, "", ok=how == "completed")
            case {"receiverThreadIds": list(threads)}:  # Some models start subagents by a tool.
                self.subagents = dict.fromkeys(threads, str(item["id"])) | self.subagents

    def _from_our_thread(self, method: str, params: Row) -> Iterator[Event]:
        run = self._run(params["turn"]["id"]) if method == "turn/started" else self.run
        if run is None:
            return
        match method, params:
            case "item/started", {"item": item}:
                run.retrying, run.unfinished = None, ""
                if item["type"] != "agentMessage":  # A command may complete after the answer.
                    yield events.Wrote(run.apply(item, ""))
            case "item/completed", {"item": {"type": "userMessage", "clientId": str(input_id)}}:
                run.input_id, run.confirmed = run.input_id if run.confirmed else input_id, True
                yield events.Wrote(run.written.finish())  # The model had tried to end with that.
                yield events.Confirmed(input_id)
            case "item/completed", {"item": {"type": "agentMessage", "text": str(text)} as item}:
                if item.get("delivery"):  # Meant for the sender, while the work goes on.
                    yield events.Progress(text[:1000])
                run.unfinished = ""
                yield events.Wrote(run.apply(item, text))
            case "hook/completed", {"run": {"status": "blocked" | "stopped"} as hook}:
                run.blocked = " ".join(entry["text"] for entry in hook["entries"])
                if hook.get("eventName") == "stop":
                    yield events.Wrote(run.written.finish())
            case "error", {"willRetry": True, "error": error}:
                code = "login" if vocabulary.error_outcome(error) == "login" else "backoff"
                why = "The API fails, and Codex is trying again."
                run.retrying, run.written.cut = Reason(code=code, message=why), True
                run.unfinished = ""
            case "turn/completed", {"turn": turn} if turn["id"] == run.id:
                yield self.end(run, turn)

    def end(self, run: Run, turn: Row) -> events.Ended:
        ended = run.ended(turn, self.cost, self.resets_at)
        self.turns.pop(self.thread or "", None)
        self.run = self.cost = None
        return ended

    def _run(self, turn: str) -> Run:
        self.run = self.run if self.run and self.run.id == turn else Run(id=turn)
        return self.run


def _placed(event: Event, parent: str | None, at: float | None) -> Event:
    """Adds to a step when it happened, and whose it is."""
    if isinstance(event, events.Wrote | events.ToolUsed):
        return replace(event, parent=parent, at=at)
    return replace(event, at=at) if isinstance(event, events.ToolDone | events.Ended) else event

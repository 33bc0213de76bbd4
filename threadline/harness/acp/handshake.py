"""Opens a session in a new process, and checks a loaded session against its record."""

import asyncio
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import threadline
from threadline.core.session_events import Event, Opened
from threadline.core.work import Launch
from threadline.harness import rows
from threadline.harness.acp import prompts
from threadline.harness.acp.cursor import AcpCursor, Setup, timed_rows
from threadline.harness.acp.record import Record
from threadline.harness.acp.run import LOGIN_NEEDED, error_text
from threadline.harness.base import Files
from threadline.harness.cursor import Cursor
from threadline.harness.rows import Row

VERSION = 1
STEPS = ("initialize", "open", "model")
FATAL = "error: The agent "  # Such last words fail the message. After others, the message waits.
UNRESUMABLE = "The agent can't load the session."


@dataclass
class Handshake:
    """The requests that open a session, and what their answers mean."""

    _launch: Launch
    _files: Files
    _setup: Setup
    _cursor: AcpCursor
    _record: Record

    def requests(self) -> Iterator[tuple[str, str, Row]]:
        """The name, method and parameters of each request whose time has come."""
        cursor, setup = self._cursor, self._setup
        client = {"name": "threadline", "version": threadline.__version__}
        hello = {"protocolVersion": VERSION, "clientCapabilities": {}, "clientInfo": client}
        yield "initialize", "initialize", hello
        if cursor.abilities is not None and not cursor.failure:
            place = {"cwd": setup.folder, "mcpServers": self._servers()}
            if not self._launch.resumes:
                yield "open", "session/new", place
            else:
                method = "session/load" if self._can("loadSession") else "session/resume"
                yield "open", method, {**place, "sessionId": self._record.header().get("session")}
        if cursor.session and setup.model and (option := cursor.model_option):
            value = {"sessionId": cursor.session, "configId": option, "value": setup.model}
            yield "model", "session/set_config_option", value
        elif cursor.session and setup.model:
            yield (
                "model",
                "session/set_model",
                {"sessionId": cursor.session, "modelId": setup.model},
            )

    async def apply(self, step: str, response: Row) -> list[Event]:
        cursor, result = self._cursor, response.get("result") or {}
        events: list[Event] = []
        if isinstance(error := response.get("error"), dict):
            cursor.failure = self._explain(step, error)
        elif step == "initialize":
            cursor.abilities = result.get("agentCapabilities") or {}
            if result.get("protocolVersion") != VERSION:
                cursor.failure = f"{FATAL}doesn't speak version {VERSION} of ACP."
            # Access was lowered. The session would load the settings of its old folder.
            elif self._launch.resumes and self._record.header().get("folder") != self._setup.folder:
                cursor.failure = UNRESUMABLE
        elif step == "open":
            options = result.get("configOptions") or ()
            models = (one.get("id") for one in options if one.get("category") == "model")
            cursor.model_option = next(models, None)
            events = await self._loaded() if self._launch.resumes else self._created(result)
        if cursor.session and not cursor.failure and (step == "model" or not self._setup.model):
            cursor.ready, cursor.ready_at = True, cursor.offset
        return events

    def _can(self, ability: str) -> bool:
        return rows.at_path(self._cursor.abilities, ability) not in (None, False)

    def _servers(self) -> list[Row]:
        """The token goes by a pipe, and not in an argument that other users could see."""
        token = {"name": "Authorization", "value": f"Bearer {self._launch.token}"}
        url, home = f"{self._launch.url}/mcp", str(self._files.home)
        if self._can("mcpCapabilities.http"):
            servers = [{"type": "http", "name": "threadline", "url": url, "headers": [token]}]
        else:
            command = [sys.executable, "-P", "-m", "threadline_cli", "mcp"]
            servers = [_program("threadline", command, THREADLINE_HOME=home)]
        if self._setup.restricted:
            servers.append(
                _program("threadline_files", self._setup.policy.file_tools(editing=True))
            )
        return servers

    def _explain(self, step: str, error: Row) -> str:
        said = error_text(error)
        if error.get("code") == LOGIN_NEEDED:
            return f"{said}. Run the agent in a terminal, and log in."
        if step == "model":
            return f"{FATAL}didn't take the model {self._setup.model}: {said}"
        return UNRESUMABLE if step == "open" and self._launch.resumes else said

    def _created(self, result: Row) -> list[Event]:
        if not isinstance(session := result.get("sessionId"), str):
            self._cursor.failure = f"{FATAL}gave its session no id."
            return []
        resumable = self._can("loadSession") or self._can("sessionCapabilities.resume")
        self._cursor.session = session
        name = self._record.begin(session, self._setup.folder, resumable=resumable)
        return [Opened(name, str(self._record.path))]

    async def _loaded(self) -> list[Event]:
        cursor, record = self._cursor, self._record
        cursor.session = record.header().get("session")
        cursor.usd = cursor.usd_charged = await asyncio.to_thread(record.usd)
        if not self._can("loadSession"):  # There is no replay, so the record has to be believed.
            return []
        replayed = await asyncio.to_thread(self._replayed)
        recorded = await asyncio.to_thread(record.inputs)
        # An agent may replace its oldest inputs with a summary, so only the newest can be lost.
        kept = max((at + 1 for at, one in enumerate(recorded) if one in replayed), default=0)
        if recorded and not kept:  # The agent has given the id to another conversation.
            cursor.failure = UNRESUMABLE
        elif lost := recorded[kept:]:
            record.add(lost=lost, launch=self._launch.id)
        cursor.stale = await asyncio.to_thread(record.has_lost_inputs_in, self._launch.id)
        extra = replayed.keys() - set(recorded)
        cursor.replayed_only = [message for one in extra for message in replayed[one]]
        return []

    def _replayed(self) -> dict[str, list[str]]:
        blocks = Cursor().new_blocks(self._files.spool)
        lines = (line for block in blocks for line in block.split(b"\n") if b"user_message" in line)
        updates = (rows.at_path(row, "params.update") for _, row in timed_rows(lines))
        return prompts.replayed_inputs(one for one in updates if isinstance(one, dict))


def _program(name: str, command: list[str], **env: str) -> Row:
    variables = [{"name": key, "value": value} for key, value in env.items()]
    return {"name": name, "command": command[0], "args": command[1:], "env": variables}

"""Agents, and the daemon itself."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import cast

from threadline.client.base import Base, absolute, path_of
from threadline.shapes import (
    Agent,
    DaemonStatus,
)
from threadline.transport import Unreachable


class Setup(Base):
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
            "folder": absolute(folder),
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
        return cast(Agent, self._transport.call("DELETE", path_of("agents", name)))

    def daemon_status(self) -> DaemonStatus:
        try:
            return cast(DaemonStatus, self._transport.call_once("GET", "/v1/daemon"))
        except Unreachable:
            return {"running": False, "pid": None}

    def start_daemon(self) -> DaemonStatus:
        return cast(DaemonStatus, self._transport.call("POST", "/v1/daemon/start"))

    def stop_daemon(self) -> DaemonStatus:
        """Returns once it has gone. The agents go on."""
        with suppress(Unreachable):
            pid = self._transport.call_once("POST", "/v1/daemon/stop")["pid"]
            self._transport.wait_until(lambda: not self._transport.holds_lock(pid))
        return {"running": False, "pid": None}

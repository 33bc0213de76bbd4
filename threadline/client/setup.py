"""Agents, and the daemon itself."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from threadline.client.base import Base, Folder, absolute, path_of
from threadline.shapes import Agent, DaemonStatus
from threadline.transport import Unreachable


class Setup(Base):
    """Adds and removes agents, and starts and stops the daemon."""

    def add_agent(
        self,
        name: str,
        folder: Folder,
        *,
        harness: str = "claude",
        interactive: bool = False,
        access: str = "full",
        model: str | None = None,
        env: Mapping[str, str] | None = None,
        args: Sequence[str] = (),
        about: str | None = None,
        max_running: int | None = None,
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
        body = {"name": name, "profile": profile, "about": about, "max_running": max_running}
        return self._request("POST", "/v1/agents", body)

    def agents(self) -> list[Agent]:
        return self._request("GET", "/v1/agents")

    def remove_agent(self, name: str) -> Agent:
        """Removes the agent. Its threads remain, with the settings that they began with."""
        return self._request("DELETE", path_of("agents", name))

    def daemon_status(self) -> DaemonStatus:
        try:
            status: DaemonStatus = self._transport.call_once("GET", "/v1/daemon")
        except Unreachable:
            status = {"running": False, "pid": None}
        return status

    def start_daemon(self) -> DaemonStatus:
        return self._request("POST", "/v1/daemon/start")

    def stop_daemon(self) -> DaemonStatus:
        """Returns once the daemon has exited. The agents keep running."""
        with suppress(Unreachable):
            pid = self._transport.call_once("POST", "/v1/daemon/stop")["pid"]
            self._transport.wait_until(lambda: not self._transport.holds_lock(pid))
        return {"running": False, "pid": None}

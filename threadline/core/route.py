"""How a message gets into its thread's session."""

from typing import Literal

Route = Literal["inject", "resume", "spawn"]


def decide(*, alive: bool, rival: bool, transcript: bool) -> Route | None:
    """None means wait. A rival is a process, not ours, that runs the same session."""
    if rival:
        return None  # Two writers fork a session, and one side's turns are lost.
    if alive:
        return "inject"
    return "resume" if transcript else "spawn"

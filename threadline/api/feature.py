"""What a feature can add to the daemon. `daemon/wiring.py` builds the features and lists them."""

from collections.abc import Awaitable, Callable, Iterable

from threadline import shapes
from threadline.api.tools import Toolset
from threadline.core.models import Thread
from threadline.harness.base import Check

Job = Callable[[], Awaitable[None]]


class Feature:
    """Adds nothing by default. A subclass's methods that are marked with `route` are served too.

    To take part in routing, a feature registers a transport or a context provider with the router.
    """

    tool_prefix = ""  # The start of the feature's tool names, and its table in the config.

    async def start(self) -> None:
        """Called before the daemon listens."""

    def jobs(self) -> dict[str, Job]:
        """Background jobs, by name. A job that fails is started again."""
        return {}

    def tools(self, thread: Thread) -> Toolset:
        return {}

    def tools_by_token(self) -> dict[str, Toolset]:
        """For the processes that the feature runs itself."""
        return {}

    def add_to_receipt(self, shown: shapes.Receipt, thread: Thread) -> None:
        """Not called for the messages of a conversation."""

    def add_to_thread(self, shown: shapes.Thread) -> None:
        """Called for every thread of a list, so it must be quick."""

    async def add_to_conversation(self, shown: shapes.Conversation, thread: Thread) -> None:
        """Called for `show`."""

    def names(self) -> dict[str, list[str]]:
        """Words for shell completion, by kind."""
        return {}

    def checks(self) -> list[Check]:
        """Lines for `doctor`."""
        return []

    def secrets(self) -> Iterable[str]:
        """The secrets that the feature holds, which are masked in stored text."""
        return ()

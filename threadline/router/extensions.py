"""The two ways in which a feature takes part in routing. The router knows features only so."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from threadline.core.models import Message, Remote, Thread

Notes = dict[str, str]  # By key. A session gets each key once, except EVERY_TURN.
EVERY_TURN = ""


@dataclass(frozen=True)
class ContextRequest:
    thread: Thread
    delivered: list[str]  # The keys of the notes that the session has had.
    lost: bool  # The session has lost some of its transcript.
    about: str  # The message that is due, if there is one.


class ContextProvider(ABC):
    """Adds notes to what a session is sent."""

    @abstractmethod
    def serves(self, thread: Thread) -> bool:
        """Whether the thread's session is to have this feature's tools and notes."""

    @abstractmethod
    async def notes(self, request: ContextRequest) -> Notes:
        """A message waits for these, so they must come soon. This must not raise."""

    def wants_details(self, thread: str) -> bool:
        """Whether the journal is to hold each run's files, and the tools of typed turns."""
        return False


class RemoteTransport(ABC):
    """Takes messages to agents that run somewhere else. Their threads have no worker."""

    @abstractmethod
    def address(self, target: str) -> tuple[str, Remote] | None:
        """The target's usual spelling and its address, or None if another transport has it."""

    @abstractmethod
    def agents(self) -> dict[str, str]:
        """The targets that the owner has set up, each with a few words for a model."""

    @abstractmethod
    def check(self, thread: Thread, message: Message) -> None:
        """For a deferred message: raises now what `post` would raise, however long it waited."""

    @abstractmethod
    def post(self, thread: Thread, message: Message) -> None:
        """Called in the commit that accepts the message. If this raises, nothing is stored."""

    @abstractmethod
    def cancel(self, thread: Thread, message: Message) -> None: ...

    @abstractmethod
    def database_restored(self) -> None:
        """At start-up: the database is an older copy, so what it shows unsent may have gone."""

    def home_copied(self) -> None:
        """At start-up: the home's files are copies, which may be up to date or older."""
        return

    def shares_changed(self) -> None:
        return


@dataclass
class Extensions:
    """What features have registered. Transports and providers are kept by their stored names."""

    transports: dict[str, RemoteTransport] = field(default_factory=dict)
    providers: dict[str, ContextProvider] = field(default_factory=dict)
    secrets: list[Callable[[], Iterable[str]]] = field(default_factory=list)
    needed_events: list[str] = field(default_factory=list)

    def serving(self, thread: Thread) -> list[str]:
        return [name for name, provider in self.providers.items() if provider.serves(thread)]

    def want_details(self, thread: str) -> bool:
        return any(provider.wants_details(thread) for provider in self.providers.values())

    def remote_agents(self) -> dict[str, str]:
        return {k: v for one in self.transports.values() for k, v in one.agents().items()}

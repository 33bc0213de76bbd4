"""Builds the router, the features and the routes, and gives each its collaborators."""

from pathlib import Path

from threadline.api.feature import Feature
from threadline.api.routes.agents import AgentRoutes
from threadline.api.routes.inbox import InboxRoutes
from threadline.api.routes.landing import LandingRoutes
from threadline.api.routes.messages import MessageRoutes
from threadline.api.routes.sessions import SessionRoutes
from threadline.api.routes.threads import ThreadRoutes
from threadline.api.routing import routes_of
from threadline.api.thread_views import ThreadViews
from threadline.api.toolsets import Toolsets
from threadline.daemon.jobs import Jobs
from threadline.daemon.routes import DaemonRoutes
from threadline.features.a2a.feature import A2AFeature
from threadline.features.audit.feature import AuditFeature
from threadline.features.memory.feature import MemoryFeature
from threadline.features.notify import Notifier
from threadline.features.peers.feature import PeersFeature
from threadline.features.review.feature import ReviewFeature
from threadline.features.review.store import ReviewStore
from threadline.features.titles import Titles
from threadline.harness.registry import Harnesses
from threadline.home import Home
from threadline.router.config_file import ConfigFile
from threadline.router.launcher import Launcher
from threadline.router.service import Router
from threadline.store.database import Clock, Database
from threadline.store.store import Store
from threadline.web.auth import PageAuth
from threadline.web.board import Board
from threadline.web.cards import Cards
from threadline.web.conversation import Conversations
from threadline.web.running_turn import RunningTurn
from threadline.web.site import Site


class App:
    """All of the daemon but its sockets. `url` is where the tools and the pages are served."""

    def __init__(
        self, home: Home, clock: Clock, harnesses: Harnesses, launcher: Launcher, url: str
    ) -> None:
        config = ConfigFile(home)
        self._db = db = Database(Path(home.database), clock)
        self.store = store = Store(db)
        self.router = router = Router(home, config, store, clock, harnesses, launcher, url)
        self.jobs = Jobs()

        auth = PageAuth(router)
        review = ReviewFeature(router, db, auth.url)
        features: list[Feature] = [auth, review, Notifier(router, auth.public_url), Titles(router)]
        features += [PeersFeature(router, db), A2AFeature(router, db)]
        # A session gets their notes and tools in this order.
        features += [AuditFeature(router, db), MemoryFeature(router, db)]
        for feature in features:
            router.add_secrets(feature.secrets)

        views = ThreadViews(store, launcher.is_alive, features)
        review_store, cards, turn = ReviewStore(db), Cards(router), RunningTurn(router)
        board = Board(router, views, cards, Conversations(router, review_store, views, cards))
        self.site = Site(review_store, review.reviews, board, turn, auth, router.leaving)
        self.daemon = DaemonRoutes(router, launcher, self.jobs, features)
        self.toolsets = Toolsets(router, [*features, self.daemon])
        core = [one(router, store, views) for one in (MessageRoutes, ThreadRoutes, LandingRoutes)]
        inbox, agents = InboxRoutes(router, store), AgentRoutes(router, store, features)
        sessions = SessionRoutes(router, store, views, self.toolsets)
        groups = [*core, inbox, agents, sessions, *features, self.daemon]
        self.routes = [route for group in groups for route in routes_of(group)]
        self._features = features

    async def start(self) -> None:
        jobs = {name: job for feature in self._features for name, job in feature.jobs().items()}
        self.router.start()
        for feature in self._features:
            await feature.start()
        for name, job in (self.router.jobs | jobs).items():
            self.jobs.start(name, job)

    async def close(self) -> None:
        await self.jobs.close()
        await self.router.close()
        self._db.close()

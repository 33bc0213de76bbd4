"""The router's one entry for routes and features. It builds the router's parts."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from pathlib import Path

from threadline.changes.snapshot_cache import SnapshotCache
from threadline.core.changes import DiffSegment
from threadline.core.config import Config
from threadline.core.models import Thread
from threadline.harness.registry import Harnesses
from threadline.home import Home
from threadline.router import launch_files, restore_detection, session_search
from threadline.router.accept import Intake
from threadline.router.adoption import Adoption
from threadline.router.agents import Agents
from threadline.router.attachments import Attachments
from threadline.router.clients import Clients
from threadline.router.commands import Commands
from threadline.router.config_file import ConfigFile
from threadline.router.controller import ThreadController
from threadline.router.controllers import Controllers
from threadline.router.destinations import Destinations
from threadline.router.extensions import ContextProvider, Extensions, RemoteTransport
from threadline.router.inbox import Inbox
from threadline.router.landing import projects
from threadline.router.landing.discards import Discards
from threadline.router.landing.forks import Forks
from threadline.router.landing.merges import Merges
from threadline.router.landing.patches import PatchMerges
from threadline.router.landing.undos import Undos
from threadline.router.landing.worktrees import Worktrees
from threadline.router.launcher import Launcher
from threadline.router.policy.accounts import Accounts
from threadline.router.policy.approvals import Approvals
from threadline.router.policy.children import Children
from threadline.router.policy.limits import Limits
from threadline.router.policy.running import RunningCap
from threadline.router.policy.trust import Sharing
from threadline.router.policy.waits import Waits
from threadline.router.pool import WorkerPool
from threadline.router.removal import Removal
from threadline.router.replies import Replies
from threadline.router.retention import Retention
from threadline.router.schedule import Schedule
from threadline.router.screens import Screens
from threadline.router.secrets import Scrubber
from threadline.router.session_checks import permit_check
from threadline.router.session_files import SessionFiles
from threadline.router.threads import ThreadOpener
from threadline.router.upkeep import Upkeep
from threadline.router.worker.events import EventHandler
from threadline.router.worker.facts import FactFinder
from threadline.router.worker.folder import FolderActions
from threadline.router.worker.loop import Worker
from threadline.router.worker.merge import MergeStages
from threadline.router.worker.process import AgentProcess
from threadline.router.worker.prompt import PromptBuilder
from threadline.router.worker.scripts import ThreadScripts
from threadline.router.worker.steps import StepRecorder
from threadline.router.worker.tracker import ChangeTracker
from threadline.store.database import Clock
from threadline.store.store import Store
from threadline.system.pacing import Paced


class Router:
    """Offers each operation by the name that callers use. Most are a method of one part.

    Features register their transports and context providers, and then the daemon calls `start`.
    """

    def __init__(
        self,
        home: Home,
        config: ConfigFile,
        store: Store,
        clock: Clock,
        harnesses: Harnesses,
        launcher: Launcher,
        url: str,
    ) -> None:
        self.home, self.store, self.clock, self.harnesses = home, store, clock, harnesses
        self.url = url  # Where sessions find their tools.
        self.leaving = asyncio.Event()
        self._config, self._launcher = config, launcher
        self._snapshots = SnapshotCache(Path(home.path))

        # fmt: off
        self._extensions = extensions = Extensions()
        self._pool = pool = WorkerPool(store, config, self._new_worker)
        self._controllers = controllers = Controllers(pool)
        self._replies = replies = Replies(store, pool, clock)
        self._limits = limits = Limits(store, config, clock)
        self._accounts = accounts = Accounts(store, clock, harnesses)
        self._approvals = approvals = Approvals(store, config, clock, replies)
        self._attachments = attachments = Attachments(home, store)
        self._children = children = Children(store, clock, pool, controllers, replies)
        self._waits = waits = Waits(store, config, harnesses, pool, controllers, self.leaving)
        self._cap = RunningCap(store, pool, controllers, waits)
        schedule = Schedule(store, clock, pool, extensions, replies)
        self._opener = opener = ThreadOpener(
            home, store, config, clock, harnesses, launcher, controllers, extensions)
        self._screens = screens = Screens(
            store, clock, harnesses, launcher, pool, controllers, opener)
        self._adoption = adoption = Adoption(
            store, config, clock, harnesses, launcher, controllers, opener)
        self.clients = Clients(store, harnesses, opener)
        self.new_scrubber = partial(Scrubber, store, controllers, extensions)
        self.scrubber = self.new_scrubber(every_value=True)
        self._steps = steps = StepRecorder(store, config, clock, extensions, self.scrubber)
        self._events = EventHandler(
            store, pool, controllers, steps, replies, approvals, children, limits, accounts,
            attachments)
        sharing = Sharing(store, config, clock, harnesses, controllers, extensions, limits)
        destinations = Destinations(store, harnesses, extensions, opener)
        intake = Intake(
            store, config, clock, destinations, controllers, extensions, opener, sharing,
            attachments, schedule)
        commands = Commands(
            store, config, clock, pool, controllers, extensions, intake, replies, approvals, limits,
            schedule)
        removal = Removal(store, harnesses, commands, replies, attachments)
        retention = Retention(store, config, clock, extensions, removal)
        agents = Agents(store, harnesses, opener, sharing, pool)
        self.inbox = Inbox(store)
        upkeep = Upkeep(
            store, config, clock, launcher, controllers, commands, self._snapshots, self.inbox)
        self._worktrees = worktrees = Worktrees(home, store, config, clock, self._snapshots)
        self.merges = merges = Merges(
            home, store, config, clock, pool, controllers, intake, replies)
        self.discards = Discards(home, store, config, clock, controllers, worktrees)
        self.undos = Undos(store, controllers, self._snapshots)
        forks = Forks(store, harnesses, controllers, opener, attachments)
        patches = PatchMerges(home, store, config, harnesses, launcher.scripts, merges)
        # fmt: on

        # Messages
        self.accept, self.send, self.retry = intake.accept, commands.send, commands.retry
        self.cancel, self.ask_to_cancel = commands.cancel, commands.ask_to_cancel
        self.ask_to_cancel_turn = commands.ask_to_cancel_turn
        self.until_cancelled = commands.until_cancelled
        self.settle, self.wait = commands.settle, waits.wait
        self.note_returned, self.note_printed = waits.note_returned, waits.note_printed
        self.end_remote_messages, self.keep_files = replies.end_messages, attachments.keep
        self.draft_for, self.draft_in = controllers.draft_for, controllers.draft_in
        self.read_session_files = SessionFiles(home, store, harnesses, attachments).read
        self.permit_check = partial(permit_check, store, harnesses)
        # Threads
        self.stop, self.until_stopped = commands.stop, commands.until_stopped
        self.reset, self.continue_thread = commands.reset, commands.continue_thread
        self.pin, self.set_title, self.revoke = commands.pin, commands.set_title, commands.revoke
        self.quiesce, self.archive = removal.quiesce, removal.archive
        self.delete, self.remove_leftovers = removal.delete, removal.remove_leftovers
        self.finish, self.until_finished = children.finish, children.until_finished
        self.abandon, self.promote = children.abandon, children.promote
        self.find_config_dir = screens.find_config_dir
        self.until_exit_is_stored = screens.until_exit_is_stored
        self.plan_screen, self.open_screen = screens.plan, screens.open
        self.search_sessions = partial(session_search.search, harnesses)
        self.read_session, self.adopt = adoption.read, adoption.adopt
        self.plan_fork, self.fork, self.merge_patch = forks.plan, forks.fork, patches.merge
        # Agents and peers
        self.check_worktree_shares = sharing.check_worktrees
        self.add_agent, self.remove_agent = agents.add, agents.remove
        self.remote_agents = extensions.remote_agents
        self.check_name_is_free = opener.check_name_is_free
        self.claim_peer_name = sharing.claim_name
        self.check_shares, self.enforce_shares = sharing.check_shares, sharing.enforce
        self.charge, self.over_budget = limits.charge, limits.over_budget
        self.allowed_today, self.usage_limits = limits.allowed_today, accounts.pauses
        self.continue_would_add = limits.continue_would_add
        # Workers and processes
        self.wake, self.wake_all = pool.wake, pool.wake_all
        self.launches, self.in_a_run = controllers.launches, controllers.in_a_run
        self.reload_config, self.config_changed = config.reload, config.changed
        self.jobs: dict[str, Callable[[], Awaitable[None]]] = {
            "schedule": schedule.run,
            "tidy": upkeep.tidy,
            "old steps": retention.expire_steps,
            "old events": retention.prune_journal,
            "space": retention.give_space_back,
            "discarded work": self.discards.expire,
            "expiry": upkeep.expire_held_messages,
            "journal mark": partial(restore_detection.keep_mark, home, store),
        }

    @property
    def config(self) -> Config:
        return self._config()

    def variables(self, thread: Thread) -> dict[str, str]:
        """What a command in the thread's folder gets, beyond its own environment."""
        return projects.variables(self.store, self.config, thread)

    def add_transport(self, name: str, transport: RemoteTransport) -> None:
        self._extensions.transports[name] = transport

    def add_provider(self, name: str, provider: ContextProvider) -> None:
        self._extensions.providers[name] = provider

    def add_secrets(self, source: Callable[[], Iterable[str]]) -> None:
        self._extensions.secrets.append(source)

    def keep_events(self, condition: str) -> None:
        """Keeps the journal's `events` that meet the SQL condition from being pruned."""
        self._extensions.needed_events.append(condition)

    def start(self) -> None:
        """Takes up what the last daemon left. No worker runs before the caller's next await."""
        for thread in self.store.states.unfinished():
            self._pool.wake(thread)
        launches = self.launches()
        for headless in (thread for thread, launch in launches if not launch.interactive):
            self._pool.request_slot(headless.id, "busy")
        launch_files.remove_strays(Path(self.home.path), {launch.id for _, launch in launches})
        running = (one.work.folder.script for one in self._controllers)
        self._launcher.scripts.remove_strays({script.id for script in running if script})
        restore_detection.settle(
            self.home, self.store, self._controllers, self._extensions, self._replies
        )

    def leave(self) -> None:
        """Ends all waits and streams, as the daemon is about to stop."""
        self.leaving.set()
        self.store.notify_all()

    async def close(self) -> None:
        await self._pool.close()
        await self._launcher.close()

    def busy_threads(self) -> list[Thread]:
        """Those that are in a run, whoever started it, or that have messages to deliver."""
        queued = self.store.messages.has_queue
        busy = (
            one
            for one in self._controllers
            if one.in_a_run or one.work.turn or queued(one.thread.id)
        )
        return [controller.thread for controller in busy]

    def wake_all_on_change(self, files: Iterable[Path]) -> None:
        """Wakes every worker when one of the files changes. A later call replaces the files."""
        self._launcher.stop_watching(self._pool.wake_all)
        self._launcher.watch(files, self._pool.wake_all)

    async def changes_so_far(self, thread: Thread) -> list[DiffSegment]:
        """The thread's changes, with those of the run that it is in."""
        unsaved = await self.unsaved_changes(thread)
        stored = self.store.changes.segments(thread.id, None, patches=True)
        replaced = {one.seq: one for one in unsaved}
        kept = [replaced.get(one.seq, one) async for one in Paced(stored)]
        return kept + [one for one in unsaved if one.seq is None]

    async def unsaved_changes(self, thread: Thread) -> list[DiffSegment]:
        """What the run that the thread is in would save, if it ended now."""
        if thread.remote:
            return []
        return await self._new_tracker(self._controllers.of(thread.id)).unsaved()

    def _new_tracker(self, controller: ThreadController) -> ChangeTracker:
        # fmt: off
        return ChangeTracker(
            controller, self.home, self.store, self._config, self.clock, self.harnesses,
            self._controllers, self._extensions, self._snapshots)
        # fmt: on

    def _new_worker(self, thread: Thread) -> Worker:
        store, config, clock, pool = self.store, self._config, self.clock, self._pool
        controller = ThreadController(thread, store, self._replies, config, clock)
        self._controllers.add(controller)
        prompts = PromptBuilder(controller, store, config, self._extensions)
        tracker = self._new_tracker(controller)
        # fmt: off
        process = AgentProcess(
            controller, self.variables, clock, self.harnesses, self._launcher, self.url, pool,
            self._extensions, self._approvals, self._attachments, self._events, self._steps,
            prompts, tracker)
        finder = FactFinder(
            controller, process, store, config, clock, pool, self._opener, self._limits,
            self._accounts, self._waits, self._screens, self.merges, self._cap, self._adoption)
        scripts = ThreadScripts(
            controller, store, config, clock, self.harnesses, pool, self._launcher.scripts,
            self.scrubber)
        merge = MergeStages(controller, store, config, clock, scripts, self.merges, self._worktrees)
        folder = FolderActions(
            controller, store, config, scripts, merge, self._worktrees, self.undos, self._screens)
        return Worker(
            controller, process, finder, prompts, tracker, folder, self.home, clock,
            self._controllers, self._approvals, self._children, self._waits, self._screens,
            self._cap, self._adoption)
        # fmt: on

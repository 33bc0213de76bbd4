"""Codex as a harness."""

from pathlib import Path

from threadline.core.errors import UsageError
from threadline.core.models import Access, Profile, exceeds
from threadline.core.work import Launch, ResumeEntry, WorkState
from threadline.harness.base import Capabilities, Check, Command, Files, Harness, Session, Start
from threadline.harness.codex import access, carryover, install, rollouts
from threadline.harness.codex.cursor import UNRESUMABLE
from threadline.harness.codex.server import POLICY_FILE, AppServer
from threadline.harness.feed import Feed

_IDENTITY = (
    *("CODEX_THREAD_ID", "CODEX_SESSION_ID", "CODEX_CI", "CODEX_VERSION"),
    *("CODEX_SANDBOX", "CODEX_PERMISSION_PROFILE", "CODEX_MANAGED_"),
)


class Codex(Harness):
    capabilities = Capabilities(("read", "edit", "full"), records_tool_output=True)

    def without_identity(self, env: dict[str, str]) -> dict[str, str]:
        return {name: value for name, value in env.items() if not name.startswith(_IDENTITY)}

    def validate(self, profile: Profile) -> None:
        if profile.interactive:
            why = "Codex runs only headless. Leave out --interactive, and use threadline watch."
            raise UsageError("no_screen", why)
        access.check_arguments(profile)

    def limit(self, profile: Profile, access: Access) -> Profile:
        lower = exceeds(profile.access, access)
        return profile.model_copy(update={"access": access} if lower else {})

    def program(self, profile: Profile) -> str:
        return install.find(profile.env.get("PATH"))

    def config_dir(self, env: dict[str, str], folder: str | None = None) -> str:
        return install.reported_config_dir(env, folder)

    def prepare(self, start: Start) -> Command:
        profile, env, config_dir = start.profile, start.env, start.entry.config_dir
        assert config_dir
        program, args = self.program(profile), profile.args
        if install.config_dir(env) != config_dir:
            env = {**env, "CODEX_HOME": config_dir}
        install.check_loopback(Path(config_dir), env)
        carryover.record(start)
        if profile.access != "full":
            policy = access.path_policy(start, carryover.SourceConfig(program, start, env).limits)
            (start.files.folder / POLICY_FILE).write_text(policy.model_dump_json())
            args = carryover.login_arguments(args)
        elif start.source != profile.folder:
            args = [*args, *carryover.SourceConfig(program, start, env).worktree_arguments()]
        return Command(Feed(start.files).wrap([program, "app-server", *args]), env)

    def settings_changed(self, files: Files) -> bool | None:
        return carryover.changed(files)

    def own_endpoint(self, profile: Profile) -> bool:
        return carryover.own_endpoint(profile)

    def session(
        self, profile: Profile, entry: ResumeEntry, work: WorkState, files: Files
    ) -> Session:
        assert work.launch
        return AppServer(profile, entry.session_id, work.launch, files)

    def transcript(self, entry: ResumeEntry) -> str | None:
        path = rollouts.find(entry)
        return str(path) if path and any(rollouts.input_ids(path)) else None

    def remembered(self, transcript: str) -> set[str]:
        return set(rollouts.input_ids(Path(transcript)))

    def rival(self, entry: ResumeEntry, ours: Launch | None) -> int | None:
        # Ours holds the lock while it runs.
        return None if ours else rollouts.writer(entry)

    def refused_to_resume(self, last_words: str) -> bool:
        return last_words == UNRESUMABLE

    def diagnose(self, env: dict[str, str]) -> list[Check]:
        return install.diagnose(env)

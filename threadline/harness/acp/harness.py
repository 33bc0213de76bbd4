"""Builds an ACP agent's command line and environment, and finds its sessions' records."""

import os
import re
import secrets
import shutil
import sys
from importlib import resources
from pathlib import Path

from threadline.core.envelope import INSTRUCTIONS
from threadline.core.errors import ThreadlineError, UsageError
from threadline.core.models import Access, Profile, Thread
from threadline.core.work import ResumeEntry, WorkState
from threadline.harness import probe
from threadline.harness.acp.agents import AGENTS, UNKNOWN, Agent
from threadline.harness.acp.cursor import SETUP_FILE, Setup
from threadline.harness.acp.handshake import FATAL, UNRESUMABLE
from threadline.harness.acp.record import FILE_NAME, Record, find_record
from threadline.harness.acp.session import HAD_A_PROMPT, AcpSession
from threadline.harness.base import (
    NO_RIVAL_CHECK,
    USUAL_MAX_WAIT,
    Capabilities,
    Check,
    Command,
    Files,
    Harness,
    Running,
    Session,
    Start,
)
from threadline.harness.checkouts import in_our_worktree
from threadline.harness.feed import Feed
from threadline.harness.path_policy import PathPolicy
from threadline.home import Home
from threadline.system.environment import find_program, settings_folder

# Both are found once, because an upgrade replaces the package and its virtualenv under a daemon.
_COPY_OUTPUT = resources.files(__package__).joinpath("copy_output.py").read_text(encoding="utf-8")
_PYTHON = os.path.realpath(sys.executable)


class Acp(Harness):
    """Runs one of the agents that are known by name, one process for each thread."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self.capabilities = agent, _capabilities(agent)

    def validate(self, profile: Profile) -> None:
        super().validate(profile)
        self.limit(profile, profile.access)

    def limit(self, profile: Profile, access: Access) -> Profile:
        limited = super().limit(profile, access)
        if limited.access != "full" and limited.args:
            why = f"An agent's arguments could lift {limited.access} access."
            raise UsageError("unenforceable", f"{why} Add one without them, or use --access full.")
        return limited

    def program(self, profile: Profile) -> str:
        remedy = f"Install it with: npm install -g {self._agent.package}."
        return find_program(self._agent.command[0], remedy, profile.env.get("PATH"), "no_program")

    def config_dir(self, env: dict[str, str], folder: str | None = None) -> str:
        return Home().join("sessions")

    def prepare(self, start: Start) -> Command:
        profile, agent = start.profile, self._agent_of(start.profile)
        passwords = {name: start.env.get(name) or secrets.token_hex() for name in agent.passwords}
        argv, env = self._command(start), {**agent.env, **start.env, **passwords}
        if profile.model and agent.model_variable:
            env[agent.model_variable] = profile.model
        elif profile.model and agent.model_option:
            argv.append(f"{agent.model_option}={profile.model}")
        setup = _setup(start, agent)
        if setup.restricted:
            assert agent.restriction
            agent.restriction.check(start)
            added = agent.restriction.command(start, setup.policy.file_tools(editing=True))
            argv, env = [*argv, *added.argv], env | added.env
        elif start.attachments and agent.folder_option:
            argv.append(f"{agent.folder_option}={start.attachments}")
        start.files.write(SETUP_FILE, setup.model_dump_json())
        start.files.write("copy_output.py", _COPY_OUTPUT)
        copy = [_PYTHON, "-I", "-S", str(start.files.folder / "copy_output.py"), setup.folder]
        return Command(Feed(start.files).wrap([*copy, *argv]), env)

    def session(
        self, profile: Profile, entry: ResumeEntry, work: WorkState, files: Files
    ) -> Session:
        assert work.launch
        return AcpSession(work.launch, files, self._agent_of(profile))

    def transcript(self, entry: ResumeEntry) -> str | None:
        path = entry.transcript if entry.session_id else None
        return path if path and Record(path).header().get("resumable") else None

    def remembered(self, transcript: str) -> set[str]:
        return {*Record(transcript).inputs(), *Record(transcript).shown_by_tools()}

    def may_read(
        self, thread: Thread, entry: ResumeEntry, running: Running | None, paths: list[Path]
    ) -> bool:
        return bool(running and all(map(Setup.of(running[1]).policy.may_read, paths)))

    def refused_to_resume(self, last_words: str) -> bool:
        return last_words == UNRESUMABLE

    def will_never_start(self, last_words: str) -> bool:
        return last_words.startswith(FATAL) or super().will_never_start(last_words)

    def may_start_later(self, last_words: str) -> bool:
        # A message that crashes the agent before the model answers mustn't be tried for ever.
        return not last_words.endswith(HAD_A_PROMPT) and super().may_start_later(last_words)

    def earlier_session(self, session_id: str, config_dir: str | None) -> ResumeEntry:
        return ResumeEntry(transcript=config_dir and find_record(Path(config_dir), session_id))

    def forget(self, entry: ResumeEntry) -> None:
        if entry.transcript and Path(entry.transcript).name == FILE_NAME:
            Record(entry.transcript).remove()

    def diagnose(self, env: dict[str, str]) -> list[Check]:
        """Only warns, since a user may have no agent that runs on this program."""
        name, tested = self._agent.command[0], self._agent.tested_with
        if (program := shutil.which(name, path=env.get("PATH"))) is None:
            return []
        try:
            with probe.started([program, "--version"], env, env.get("HOME"), "no_program") as run:
                found = re.findall(r"\d+\.\d+\.\d+", run.output())
        except ThreadlineError as error:
            return [Check(name=name, status="warning", message=error.message)]
        version = found[-1] if found else "an unknown version"
        other = "" if version == tested else f"; Threadline is tested with {tested}"
        return [Check(name=name, status="ok", message=f"{version} at {program}{other}")]

    def _agent_of(self, profile: Profile) -> Agent:
        return self._agent

    def _command(self, start: Start) -> list[str]:
        agent, args = self._agent, start.profile.args
        sets_mode = any(word.partition("=")[0] in agent.mode_options for word in args)
        asking = () if sets_mode else agent.asking_args
        return [self.program(start.profile), *agent.command[1:], *asking, *args]


class AnyAcp(Acp):
    """Runs the ACP agent that a profile's arguments name."""

    def __init__(self) -> None:
        super().__init__(UNKNOWN)

    def validate(self, profile: Profile) -> None:
        if not profile.args:
            why = "Name the program after --, as in: --harness acp -- cursor-agent acp"
            raise UsageError("bad_argument", why)
        super().validate(profile)
        self.program(profile)

    def program(self, profile: Profile) -> str:
        return probe.named_program(profile)

    def diagnose(self, env: dict[str, str]) -> list[Check]:
        return []

    def _agent_of(self, profile: Profile) -> Agent:
        """A known program shows its errors in the same way, by whatever command it is run."""
        return AGENTS.get(os.path.basename(profile.args[0]), UNKNOWN)

    def _command(self, start: Start) -> list[str]:
        return [self.program(start.profile), *start.profile.args[1:]]


def _capabilities(agent: Agent) -> Capabilities:
    untrue = {
        "An answer that runs out of tokens passes as whole.": not agent.reports_cut_answers,
        "If a retry words its answer anew, the reply has both tries.": agent.retries_silently,
        "An error that the agent sends as text passes as an answer.": agent is UNKNOWN,
    }
    gaps = {3: " ".join(why for why, applies in untrue.items() if applies), 4: NO_RIVAL_CHECK}
    if agent is UNKNOWN:
        gaps[2] = "After a crash, an agent that can't replay its session may get a message twice."
    return Capabilities(
        ("read", "edit", "full") if agent.restriction else ("full",),
        records_tool_output=True,
        max_wait=USUAL_MAX_WAIT,
        tested_with=agent.tested_with,
        reports="what it chooses" if agent is UNKNOWN else "price" if agent.has_price else "tokens",
        gaps={promise: why for promise, why in gaps.items() if why},
    )


def _setup(start: Start, agent: Agent) -> Setup:
    """Also makes the session's folder, which is named by the id that the router has drawn."""
    profile, entry, home = start.profile, start.entry, start.files.home.resolve()
    assert entry.config_dir and entry.session_id
    record = Path(entry.transcript or Path(entry.config_dir, entry.session_id, FILE_NAME))
    (empty := record.with_name("empty")).mkdir(parents=True, exist_ok=True)
    folder, restricted = Path(profile.folder).resolve(), profile.access != "full"
    policy = PathPolicy(
        folder=folder,
        attachments=start.attachments and start.attachments.resolve(),
        hidden=[] if in_our_worktree(folder, home) else [home],
        writable=profile.access != "read",
        ignore_files=agent.restriction.ignore_files if restricted and agent.restriction else (),
    )
    told = [] if agent.reads_instructions else [INSTRUCTIONS]
    if restricted and agent.restriction:
        how = (
            "Ignore your working directory, and use the threadline_files tools. You have no shell."
        )
        files = map(policy.instructions, ("AGENTS.md", agent.restriction.instructions))
        told.append(f"Your project is in {folder}. {how}{''.join(files)}")
    by_protocol = not (agent.model_option or agent.model_variable)
    return Setup(
        record=record,
        folder=str(empty) if restricted else profile.folder,
        policy=policy,
        restricted=restricted,
        instructions="\n\n".join(told),
        model=profile.model if by_protocol else None,
        log_folder=agent.log
        and Path(settings_folder(start.env, agent.log.variable, agent.log.default)),
    )

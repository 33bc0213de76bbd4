"""The settings in `config.toml`. `make docs` copies their comments into the manual."""

import ipaddress
import re
import tomllib
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from threadline.core.durations import parse_duration
from threadline.core.errors import ThreadlineError, did_you_mean
from threadline.core.text import is_url, one_line

Duration = Annotated[
    float,
    BeforeValidator(lambda value: parse_duration(value) if isinstance(value, str) else value),
    Field(gt=0, allow_inf_nan=False),
]
Count = Annotated[int, Field(gt=0)]
Dollars = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class Sessions(Section):
    max_warm: Count = 8  # headless processes at once; each holds 150 to 200 MB
    idle_timeout: Duration = 10 * 60  # an idle process is closed after this


class Turns(Section):
    time_limit: Duration = 2 * 3600  # the longest that one turn may work
    retry_delay: Duration = 2  # the first wait after a rate limit or an overload
    retry_for: Duration = 6 * 3600  # a message fails after retrying for this long
    login_retry: Duration = 10 * 60  # the wait between tries while the login is expired
    background_idle: Duration = 30  # how long a child waits for an idle background command


class Threads(Section):
    max_queued: Count = 1000  # the most messages that may wait in one thread
    history_limit: Count = 100_000  # characters of history given to a replacement session
    archive_after: Duration = 7 * 86400  # an idle thread is archived after this


class Steps(Section):
    keep: Duration = 7 * 86400  # steps are deleted after this; messages and replies stay
    max_output: Annotated[int, Field(ge=100)] = 8000  # characters kept of each tool's output


class Journal(Section):
    keep: Duration = 90 * 86400  # events are deleted after this, or after steps.keep if later


class Approvals(Section):
    timeout: Duration = 30 * 60  # a request for permission is denied after this


class Notify(Section):
    command: str = ""  # the shell command that notifies you
    patience: Duration = 60  # how long a draft or a dialog may block before you are notified


class Limits(Section):
    hops: Count = 20
    depth: Count = 5
    children: Count = 8
    wait: Duration = 10 * 60
    tree_usd: Dollars = 25
    day_usd: Dollars = 100
    usd_per_million_tokens: Dollars = 5


class Changes(Section):
    enabled: bool = True  # if false, summaries are only estimated
    max_files: Count = 200_000
    max_store_mb: Count = 2000


class Checks(Section):
    time_limit: Duration = 30 * 60  # for one check, one setup, or a merge's hooks
    retries: Annotated[int, Field(ge=0)] = 2  # how often the agent is asked to fix a failed check


class Worktrees(Section):
    first_port: Annotated[int, Field(ge=1024, le=65000)] = 20_000
    ports: Annotated[int, Field(gt=0, le=500)] = 10  # how many ports each worktree gets
    keep_discarded: Duration = 7 * 86400


class Titles(Section):
    enabled: bool = True
    model: str = ""  # empty for the harness's cheapest
    interval: Count = 15  # messages between checks for a new subject
    length: Count = 60  # the most characters in a title


class Review(Section):
    time_limit: Duration = 30 * 60  # a review ends after this long with no activity
    silence: Duration = 30  # the command warns if no page is open for this long


class Peers(Section):
    rate: Count = 3600  # messages an hour from each peer
    day_usd: Dollars = 5  # what each peer may cost in a day
    max_open: Count = 5000  # unfinished messages from each peer, and unconfirmed messages to each
    day_mb: Count = 100  # megabytes of files from each peer in a day
    keep: Duration = 7 * 86400  # how long a message waits for an offline peer, or for approval


def _address(text: str) -> str:
    host, _, port = text.rpartition(":")
    if text and not (host and port.isascii() and port.isdigit() and 0 < int(port) < 65536):
        raise ValueError('should be HOST:PORT, such as "127.0.0.1:7411"')
    return text


def _url(text: str) -> str:
    if text and not is_url(text):
        raise ValueError("should start with https:// or http://")
    return text.rstrip("/")


def _network(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text, strict=False))
    except ValueError:
        raise ValueError('should be an address or a network, such as "10.0.0.0/8"') from None


def _folder(text: str) -> str:
    if text and (not text.startswith(("/", "~/")) or "\0" in text):
        raise ValueError("should be a folder that starts with / or ~/")
    return text


Url = Annotated[str, AfterValidator(_url)]
Name = Annotated[str, AfterValidator(str.lower)]
Network = Annotated[str, AfterValidator(_network)]
Folder = Annotated[str, AfterValidator(_folder)]


class A2A(Section):
    listen: Annotated[str, AfterValidator(_address)] = ""  # HOST:PORT; empty for no server
    url: Url = ""  # the address in the cards, if a proxy stands in front
    root_agent: Name = ""  # the agent whose card is at the root; empty for the oldest shared
    publish_about: bool = False  # put each agent's --about in its card, which anyone can read
    push_networks: list[Network] = []  # private networks that pushes may go to, as "10.0.0.0/8"
    push_for: Duration = 86400  # how long a push is tried
    day_mb: Count = 500  # megabytes of files from each client in a day


def _https_origin(text: str) -> str:
    origin = text.lower().rstrip("/").removesuffix(":443")
    if text and not re.fullmatch(r"https://([a-z0-9.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?", origin):
        raise ValueError('should be https:// and a host with no path, as "https://me.example.net"')
    return origin


class Ui(Section):
    url: Annotated[str, AfterValidator(_https_origin)] = ""  # your HTTPS tunnel or proxy


class Audit(Section):
    enabled: bool = False
    critical: list[str] = [".env*", ".github/workflows/", ".gitlab-ci.yml", ".mcp.json"]
    prompts: list[str] = ["CLAUDE*.md", "AGENTS*.md", "**/.claude/**/*.md"]


class Memory(Section):
    enabled: bool = False
    store: Folder = ""  # the folder for the projects' stores; empty for memory/ in the home
    model: str = ""  # for captures; empty for Claude's cheapest
    capture: bool = True  # whether facts are captured after each turn
    min_length: Annotated[int, Field(ge=0)] = 16  # characters that a turn needs to be captured
    peers: list[Name] = []  # the peers who get recall, and whose turns are captured
    patience: Duration = 10  # the wait for Memoir to start, or for a capture to end
    time_limit: Duration = 5 * 60  # the longest that one capture may run
    idle_timeout: Duration = 10 * 60  # an idle memoir-mcp is closed after this


def _command(text: str) -> str:
    if "\0" in text:
        raise ValueError("should have no NUL character")
    return text.strip()


class Project(Section):
    setup: Annotated[str, AfterValidator(_command)] = ""
    check: Annotated[str, AfterValidator(_command)] = ""


class Config(Section):
    """All that the owner can set in config.toml."""

    sessions: Sessions = Sessions()
    turns: Turns = Turns()
    threads: Threads = Threads()
    steps: Steps = Steps()  # see turns.md
    journal: Journal = Journal()
    approvals: Approvals = Approvals()
    notify: Notify = Notify()
    limits: Limits = Limits()  # see agents.md
    changes: Changes = Changes()  # see changes.md
    checks: Checks = Checks()  # see worktrees.md
    worktrees: Worktrees = Worktrees()
    titles: Titles = Titles()
    ui: Ui = Ui()  # see board.md
    review: Review = Review()  # see review.md
    peers: Peers = Peers()  # see peers.md
    a2a: A2A = A2A()  # see a2a.md
    audit: Audit = Audit()  # see audit.md
    memory: Memory = Memory()  # see memory.md
    projects: dict[Annotated[Folder, Field(min_length=1)], Project] = {}

    def sections(self) -> list[tuple[str, Section]]:
        """Those whose keys are fixed."""
        return [(name, section) for name, section in self if isinstance(section, Section)]


def _has_wrong_layout(error: ValidationError) -> bool:
    kinds = ("extra_forbidden", "model_type", "dict_type")
    return any(one["type"] in kinds for one in error.errors())


def keys() -> list[str]:
    return [f"{name}.{key}" for name, section in Config().sections() for key, _ in section]


def switched_off(part: str, where: str) -> ThreadlineError:
    remedy = f"To turn it on, set {part}.enabled: put enabled = true under [{part}] in {where}"
    return ThreadlineError("switched_off", f"{part.capitalize()} is off. {remedy}")


def parse_config(data: bytes, where: str) -> Config:
    try:
        return Config.model_validate(tomllib.loads(data.decode("utf-8-sig")))
    except UnicodeDecodeError:
        problem = "it isn't UTF-8 text. Save it as UTF-8."
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        problem = f"it isn't valid TOML: {error}."
    except ValidationError as error:
        first = error.errors()[0]
        key = one_line(".".join(str(part) for part in first["loc"] if part != "[key]"), 80)
        if first["loc"][0] == "projects" and _has_wrong_layout(error):
            problem = f'{key} is wrong. Write [projects."~/src/api"], with setup or check below it.'
        elif first["type"] == "extra_forbidden":
            hint = did_you_mean(key, [*Config.model_fields, *keys()]) or " Remove it."
            problem = f"{key} isn't a setting.{hint}"
        elif first["type"] == "model_type":
            problem = f"{key} should be a section, written [{key}]."
        else:
            problem = f"{key} {first['msg'].removeprefix('Input ').removeprefix('Value error, ')}."
    raise ThreadlineError("bad_config", f"In {where}, {problem}")

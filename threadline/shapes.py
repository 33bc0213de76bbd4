"""The JSON that the API, the client and `--json` return. Later versions may add keys.

The daemon shows a stored field only if its shape here lists it.
"""

from typing import Any, NotRequired, TypedDict

from threadline.core.states import Route, State


class Reason(TypedDict):
    code: str
    message: str


class Cost(TypedDict):
    usd: float | None
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int


class Denial(TypedDict):
    tool: str
    detail: str
    reason: Reason | None


class FileChange(TypedDict):
    path: str
    old_path: str | None
    status: str
    additions: int
    deletions: int
    binary: bool
    too_large: bool
    patch: NotRequired[str | None]  # Only from `diff`.


class Changes(TypedDict):
    total_files: int
    additions: int
    deletions: int
    estimated: bool
    overlap: bool
    diffs: NotRequired[list[FileChange]]  # Not in a list of threads.
    omitted_files: NotRequired[int]  # How many `diffs` leaves out, if any. `diff` lists them all.


class Worktree(TypedDict):
    source: str
    path: str
    branch: str
    state: str  # "planned", "active", "merged" or "discarded".


class CheckResult(TypedDict):
    command: str
    passed: bool | None  # Null until it has run. It doesn't run after a turn that changed nothing.
    output: str


class Merge(TypedDict):
    id: str
    thread: str
    thread_name: str | None
    state: str  # "waiting", "merging", "resolving", "merged", "failed" or "cancelled".
    branch: str | None  # The branch that it lands on.
    commit: str | None  # Null if nothing has landed.
    changes: Changes
    conflicts: list[str]  # The files that the agent was asked to resolve.
    check: CheckResult | None
    skipped_check: str | None  # A check that mustn't run by itself on this work.
    kept: str | None  # Why the worktree stays, although --keep wasn't given.
    waiting_on: Reason | None
    error: Reason | None


class ListedWorktree(TypedDict):
    thread: str
    thread_name: str | None
    deleted: bool  # Whether its thread has been deleted.
    state: str  # "working", "unmerged", "merged", "empty", "discarded", "missing" or "unknown".
    size: int  # Bytes on disk.
    source: str
    path: str
    branch: str
    ref: str | None  # Holds discarded work,
    expires_at: str | None  # until then.


class Discard(ListedWorktree):
    changes: Changes


class Undo(TypedDict):
    id: str
    thread: str
    thread_name: str | None
    of: str  # The message, or the earlier undo.
    changes: Changes


class Environment(TypedDict):
    folder: str
    env: dict[str, str]  # What a command there gets, beyond its own environment.


class Executed(TypedDict):
    exit_code: int
    stdout: str
    stderr: str


class Part(TypedDict, total=False):
    """A part has exactly one of the first four keys."""

    text: str
    data: Any
    url: str
    path: str
    filename: str
    media_type: str
    metadata: dict[str, Any]


class Artifact(TypedDict):
    id: str
    name: str | None
    parts: list[Part]


class Memory(TypedDict):
    branch: str
    count: int | None  # None until the branch has been read.


class Receipt(TypedDict):
    id: str
    thread: str
    thread_name: str | None
    state: State
    route: Route | None
    session_id: str | None
    waiting_on: Reason | None
    reply: str | None
    data: Any  # The reply's JSON, if the message had a schema.
    check: CheckResult | None
    needs_input: bool
    joined: bool  # The message went into a turn that was running, and shares its answer.
    artifacts: list[Artifact]
    error: Reason | None
    changes: Changes | None
    kind: str
    in_reply_to: str | None
    hops: int
    cost: Cost | None
    denied: list[Denial]
    history_rebuilt: bool
    turn: str | None
    retry_of: str | None
    after: list[str]  # The messages that it follows.
    due_at: str | None
    memory: NotRequired[Memory]  # Only with memory on, and not in a thread's list of messages.
    created_at: str
    updated_at: str


class Message(Receipt):
    sender: str
    sender_name: str | None
    text: str
    attachments: list[Part]
    unread: bool


class FoundSession(TypedDict):
    """A conversation of Claude's or Codex's on this machine."""

    id: str
    harness: str
    folder: str
    title: str
    running: bool
    thread: str | None  # The thread whose session it is.
    thread_name: str | None
    updated_at: str


class Tool(TypedDict):
    """A tool of a session, in the form of the Model Context Protocol."""

    name: str
    description: str
    inputSchema: dict[str, Any]
    _meta: dict[str, Any]


class ToolResult(TypedDict):
    text: str
    failed: bool


class Step(TypedDict):
    """One thing that happened in a turn. A key that doesn't apply to its kind is null."""

    kind: str  # "text", "tool", "approval", "progress" or "message". Later versions may add kinds.
    at: str
    turn: str | None
    message: str | None  # The message that joined, or else the turn's first.
    parent: str | None  # For a subagent's step: the `call` that started the subagent.
    text: str  # For a tool or an approval: its command, path or other main argument.
    cut: bool  # The middle of `text` or `output` is left out.
    tool: str | None
    call: str | None
    output: str | None
    ok: bool | None  # Null until the tool returns.
    exit_code: int | None
    seconds: float | None
    state: str | None  # An approval's.


# A line of a stream: `type`, and what docs/reference/turns.md lists for that type.
Update = dict[str, Any]


class Doing(TypedDict):
    text: str
    since: str


class Pane(TypedDict):
    socket: str
    pane: str


class Session(TypedDict):
    id: str | None
    alive: bool
    interactive: bool
    pid: int | None
    tmux: Pane | None


class Thread(TypedDict):
    id: str
    name: str | None
    title: str
    title_source: str
    agent: str | None
    folder: str
    access: str
    harness: str
    model: str | None
    state: str
    activity: str
    status: str  # One word for a person. Later versions may add words.
    doing: Doing | None  # Only for the owner.
    waiting_on: Reason | None
    pinned: bool
    archived: bool
    created_at: str
    updated_at: str
    parent: str | None
    children: list[str]
    opener: str
    peer: str | None
    worktree: Worktree | None
    merge: Merge | None  # The latest.
    changes: Changes
    message_count: int
    queued: int
    unread: int
    open_findings: int
    cost: Cost
    always_allowed: list[str]
    session: Session


class Continued(Thread):
    waited_on: Reason | None  # Just before.
    raised_usd: dict[str, float]  # The new total of each budget raised: tree, day or peer.


class Fork(Thread):
    history: str  # "forked" by the harness itself, or "rebuilt" from the thread's log.


class Remark(TypedDict):
    at: str
    text: str
    cost: Cost | None
    unread: bool


class Conversation(Thread):
    messages: list[Message]
    remarks: list[Remark]
    result: str | None
    steps: NotRequired[list[Step]]  # Only from `show --steps`.
    audit: NotRequired[str]  # The id of the thread's current audit.
    memory: NotRequired[Memory]


class Agent(TypedDict):
    name: str
    folder: str
    harness: str
    interactive: bool
    access: str
    model: str | None
    env: list[str]
    args: list[str]
    about: str | None
    max_running: int | None


class Approval(TypedDict):
    id: str
    kind: str
    thread: str
    name: str | None
    message: str | None
    tool: str
    detail: str
    input: dict[str, Any]
    rules: list[str]
    state: str
    always: bool
    note: str | None
    granted_for: str | None  # Approved after its time-out: the message that has the agent go on.
    created_at: str
    expires_at: str


class InboxItem(TypedDict):
    id: str
    kind: str
    thread: str
    thread_name: str | None
    thread_title: str
    message: str | None
    text: str
    remedy: str  # The command that settles it.
    at: str
    approval: Approval | None  # The whole request, for the kinds "approval" and "denied".


class Spend(Cost):
    estimated: bool  # Some of `usd` was worked out from tokens, as no price was reported.
    estimated_usd: float  # How much of it.


class UsageRow(Spend):
    id: str | None  # The date, thread, agent or peer. Null for what belongs to none.
    name: str | None


class UsageLimit(TypedDict):
    message: str
    resets_at: str


class Usage(TypedDict):
    since: str
    total: Spend
    days: list[UsageRow]
    threads: list[UsageRow]
    agents: list[UsageRow]
    peers: list[UsageRow]
    day_limit_usd: float
    limits: list[UsageLimit]


class Anchor(TypedDict):
    text: list[str]
    before: list[str]
    after: list[str]


class Location(TypedDict):
    path: str
    start: int
    end: int
    anchor: Anchor


class Finding(TypedDict):
    id: str
    thread: str
    review: str
    round: int | None
    state: str  # "draft", "open", "resolved" or "closed".
    reason: str | None  # "file removed" or "anchor missing".
    path: str
    side: str  # "old" or "new".
    start: int
    end: int
    anchor: Anchor
    change: str | None  # "edited", "removed", "file removed", "restored" or "unknown".
    now: Location | None  # What stands in the place of lines that have changed.
    kept: bool  # Its lines are gone, and the reviewer has kept it.
    category: str
    severity: str
    comment: str


class Review(TypedDict):
    id: str
    thread: str
    thread_name: str | None
    state: str
    url: str | None  # None once it has ended.
    source: str
    base: str | None
    files: list[str]
    waiting_on: Reason | None
    error: Reason | None
    changes: Changes
    round: int | None
    notes: str
    message: str | None
    findings: list[Finding]  # Those of its round; with no round, the thread's drafts.
    open_findings: int
    created_at: str
    ends_at: str


class Peer(TypedDict):
    id: str | None
    name: str
    via: str  # "relay", or "a2a" for the holder of a token.
    state: str
    fingerprint: str | None
    relay: str | None
    reachable: bool | None
    heard_at: str | None
    addresses: dict[str, str]  # What you can send to, with your access there.
    shares: dict[str, str]  # What they can send to.
    worktrees: list[str]  # The agents whose new threads get a worktree.
    hold: bool
    rate: int
    day_usd: float


class A2AServer(TypedDict):
    url: str | None  # None while it is off.
    agents: dict[str, str]  # The address of each.
    error: Reason | None


class A2AAgent(TypedDict):
    name: str
    url: str
    origin: str  # Where its card leads.
    has_token: bool


class A2AStatus(TypedDict):
    server: A2AServer
    added: list[A2AAgent]


class A2AToken(TypedDict):
    name: str
    token: str
    server: A2AServer


class Relay(TypedDict):
    url: str | None
    fingerprint: str | None
    error: Reason | None


class Invitation(TypedDict):
    code: str
    expires_at: str


class Screen(TypedDict):
    thread: Thread
    command: list[str] | None


class Event(TypedDict):
    seq: int
    at: str
    thread: str
    name: str | None
    message: str | None
    kind: str
    data: dict[str, Any]


class DaemonStatus(TypedDict):
    running: bool
    pid: int | None
    version: NotRequired[str]


class Check(TypedDict):
    name: str
    status: str
    message: str


# A line of a trail: `n`, `at`, `thread`, `kind`, and what docs/reference/audit.md lists for it.
AuditRecord = dict[str, Any]


class Audit(TypedDict):
    id: str
    task: str
    thread: str
    thread_name: str | None
    project: str
    folder: str
    status: str
    current: bool
    started_at: str
    ended_at: str | None
    summary: str | None
    records: NotRequired[int]  # Only in a report: the count for that day.


class AuditStart(Audit):
    earlier: list[Audit]
    corrections: list[AuditRecord]
    text: str


class AuditEnd(Audit):
    anomalies: list[AuditRecord]


class Recovery(TypedDict):
    audit: Audit | None  # None at levels 0 and 2.
    index: list[Audit]
    records: list[AuditRecord]
    corrections: list[AuditRecord]
    text: str


class ReportedThread(TypedDict):
    id: str
    name: str | None
    title: str | None  # Null if the thread has been deleted.
    messages: int
    answered: int
    unanswered: int
    timed_out: int  # Requests for permission that nobody answered.
    cost: Spend
    audits: list[str]


class AuditReport(TypedDict):
    date: str
    threads: list[ReportedThread]
    cost: Spend
    tasks: list[Audit]
    operations: dict[str, Any]
    file_changes: list[dict[str, Any]]
    anomalies: list[AuditRecord]
    user_feedback: list[AuditRecord]
    backlog: dict[str, Any]
    data_integrity: list[dict[str, Any]]
    journal_pruned: bool  # The counts of threads without an audit are too low.
    review: dict[str, Any] | None


class Fact(TypedDict):
    path: str
    content: str


class Capture(TypedDict):
    id: str
    thread: str | None
    thread_name: str | None
    branch: str
    state: str
    error: Reason | None
    cost: Cost | None
    writes: list[Fact]
    ended_at: str | None


class MemoryStatus(Memory):
    store: str
    project: str
    waiting_on: Reason | None
    captures: list[Capture]

"""Decides what a thread's worker does next. Every decision of a worker is made here.

Theory of operation
-------------------

A worker repeats three steps: gather the facts, ask `next_action`, carry the action out. It keeps
no state of its own. Its state is derived from the facts each time, so a new daemon carries on
from any point with no recovery path, and every action must be safe to take twice.

The first state that fits is the thread's state:

    state       when                                      actions
    STARTING    a launch is stored, and its process       Wait
                hasn't been read yet
    CLOSING     the process must end: it was stopped,     CloseProcess
                or it is idle and no longer wanted
    TIDYING     the folder has work due between turns     StopScript, ApplyUndo, CommitWork,
                                                          CloseProcess, RemoveWorktree
    MERGING     a merge is active, or may begin           AdvanceMerge, Wait
    PREPARING   the thread's worktree is needed           MakeWorktree, RunSetup
    COMPLETING  a child has nothing left to do            CloseProcess, CompleteChild
    OPENING     a person waits for the screen, and no     CloseProcess, OpenScreen, ShowScreen, Wait
                headless turn is running
    STOPPING    a message has come to interrupt the turn  StopTurn
    CHECKING    the turn's answer is held                 CheckWork
    RUNNING     an input is with the agent                TakeSnapshot, OfferInput, Wait,
                                                          AddJoiningInput, OfferJoiningInputs,
                                                          WithdrawInput, Interrupt, CloseProcess
    HELD        a turn mustn't go in yet: see `hold_of`   Wait
    DUE         a turn may go in                          StartProcess, AdoptProcess, AddInput,
                                                          CloseProcess, SettleRefusal, Wait
    IDLE        there is no turn                          Wait, Retire

A message to a stopped thread goes DUE, STARTING, DUE, RUNNING, IDLE, and later CLOSING, IDLE.

The order has these reasons:

- Nothing is decided about a process before its output has been read, so STARTING is first.
- A stop or a lowered access level must take effect at once, so CLOSING comes before RUNNING.
- A turn is interrupted even while it waits out an error, so STOPPING comes before HELD.
- A turn's work is committed before it is checked or merged, so TIDYING comes before both.
- A person gets the screen ahead of the next turn, so OPENING comes before HELD and DUE.

A new reason to wait goes in `hold_of` if it keeps a turn from starting, with or without a process.
It goes in `_deliver` if the process or the session isn't ready.
"""

from enum import Enum, auto

from threadline.core import actions as do
from threadline.core.actions import Action, Facts, Hold, Wait
from threadline.core.models import Reason
from threadline.core.slots import SlotNeed

POLL_INTERVAL = 1.0  # For a change that nothing reports.
SWEEP_INTERVAL = 5.0  # In case the report of a change was lost.
IDLE_INTERVAL = 60.0
SHORTEST_WAIT = 0.1
INTERRUPT_TIMEOUT = 10.0  # Then a headless agent that hasn't stopped is closed.

STARTING = Reason(code="starting", message="The session is starting.")
MERGE_AHEAD = Reason(code="merge", message="Another merge into the repository has to end first.")
ASKING = Reason(code="question", message="The child has asked a question, and needs the answer.")


class State(Enum):
    STARTING = auto()
    CLOSING = auto()
    TIDYING = auto()
    MERGING = auto()
    PREPARING = auto()
    COMPLETING = auto()
    OPENING = auto()
    STOPPING = auto()
    CHECKING = auto()
    RUNNING = auto()
    HELD = auto()
    DUE = auto()
    IDLE = auto()


def state_of(facts: Facts) -> State:
    launch, turn, running = facts.work.launch, facts.work.turn, facts.work.running_turn
    table = {
        State.STARTING: launch and not facts.session,
        State.CLOSING: launch and (launch.closing or _is_unwanted(facts)),
        State.TIDYING: _tidying(facts),
        State.MERGING: _is_merging(facts),
        State.PREPARING: _preparation(facts),
        State.COMPLETING: not (turn or facts.deleted) and _is_done(facts),
        State.OPENING: facts.screen_wanted and not (running and launch and not launch.interactive),
        State.STOPPING: _must_stop_turn(facts),
        State.CHECKING: turn and turn.held,
        State.RUNNING: running,
        State.HELD: turn and (hold_of(facts) or facts.answer_in_flight),
        State.DUE: turn,
    }
    return next((state for state, fits in table.items() if fits), State.IDLE)


def next_action(facts: Facts) -> Action:
    match state_of(facts):
        case State.STARTING:
            return Wait(STARTING, POLL_INTERVAL)
        case State.CLOSING:
            return do.CloseProcess()
        case State.TIDYING | State.PREPARING:
            action = _tidying(facts) or _preparation(facts)
            assert action
            return action
        case State.MERGING:
            return Wait(MERGE_AHEAD, POLL_INTERVAL) if facts.merge_ahead else do.AdvanceMerge()
        case State.CHECKING:
            return do.CheckWork()
        case State.COMPLETING:
            ends_process = facts.session and facts.thread.state == "completing"
            return do.CloseProcess() if ends_process else do.CompleteChild()
        case State.OPENING:
            return _open_screen(facts)
        case State.STOPPING:
            return do.StopTurn()
        case State.RUNNING:
            return _attend(facts)
        case State.DUE:
            return _deliver(facts)
        case State.HELD | State.IDLE:
            return _rest(facts)


def hold_of(facts: Facts) -> Hold | None:
    """Why the thread's turn mustn't be given to the agent yet. The first reason is shown."""
    if (turn := facts.work.turn) is None or turn.active_id:
        return None
    if facts.limit:
        return facts.limit
    again = turn.setbacks > 1
    if (usage := facts.usage_limit) and not turn.try_now:
        return Hold(usage.reason, usage.recheck_at, usage.repeat or again)
    if turn.paused and facts.now < turn.not_before:  # After an error or a crash.
        return Hold(turn.paused, turn.not_before, again)
    return None


def slot_need(facts: Facts) -> SlotNeed:
    """What the thread needs of the cap on headless processes. The answer is `has_slot`."""
    launch, turn, found = facts.work.launch, facts.work.turn, facts.delivery
    if launch is None:
        prevented = found.rival or found.obstacle or (turn and turn.refusal)
        starts = state_of(facts) is State.DUE and not (prevented or facts.starts_on_screen)
        return "wanted" if starts else "none"
    if launch.interactive or facts.blocked:  # What the agent waits for may need the slot.
        return "none"
    # A process that was started for a turn gets that turn before it must make room.
    first_turn = launch.route and turn and not hold_of(facts)
    busy = not facts.session or facts.session.busy or facts.work.running_turn or first_turn
    return "busy" if busy else "idle"


def _is_unwanted(facts: Facts) -> bool:
    """Whether an idle headless process should end."""
    if slot_need(facts) != "idle":
        return False
    turn, hold = facts.work.turn, hold_of(facts)
    if not facts.has_slot or (hold and hold.reason.code == "usage_limit"):
        return True
    if turn and not hold:
        return False
    # Only a new process is sure to see a new login.
    logged_out = bool(turn and turn.paused and turn.paused.code == "login")
    return logged_out or _idle_time_left(facts) <= 0


def _idle_time_left(facts: Facts) -> float:
    return facts.work.active_at + facts.config.sessions.idle_timeout - facts.now


def _tidying(facts: Facts) -> Action | None:
    work, folder, merge = facts.work, facts.work.folder, facts.work.folder.merge
    held, merging = work.turn and work.turn.held, merge and merge.is_active
    wanted = {"setup": work.turn, "check": held, "merge": merging}
    if folder.script and not wanted[folder.script.purpose]:
        return do.StopScript()
    if folder.undoing:
        return do.ApplyUndo()
    if folder.removal:
        return do.CloseProcess() if work.launch else do.RemoveWorktree()
    at_work = work.running_turn or (facts.session and facts.session.running)
    return do.CommitWork() if folder.uncommitted and not merging and (held or not at_work) else None


def _is_merging(facts: Facts) -> bool:
    """A merge begins once the thread has no turn, and a child has given its result."""
    if (merge := facts.work.folder.open_merge) is None:
        return False
    thread, running = facts.thread, facts.session and facts.session.running
    has_task = thread.state == "completing" or (thread.delegated and thread.state == "active")
    return merge.is_active or not (facts.work.turn or running or has_task)


def _preparation(facts: Facts) -> Action | None:
    worktree, turn = facts.thread.worktree, facts.work.turn
    if worktree is None or facts.deleted:
        return None
    if facts.thread.awaits_worktree:
        needed = turn or facts.work.folder.creating or facts.screen_wanted
        return do.MakeWorktree() if needed else None
    if facts.limit and not facts.work.folder.script:  # A setup is work too.
        return None
    return do.RunSetup() if worktree.setup_due and turn and not turn.begun else None


def _is_done(facts: Facts) -> bool:
    """Whether a child with no turn can complete. A child that the owner finishes ends its run."""
    thread, running = facts.thread, facts.session and facts.session.running
    if thread.state == "active":
        waits = facts.background or facts.expects_answers or facts.work.asking
        return thread.delegated and not waits
    return thread.state == "completing" and (thread.delegated or not running)


def _must_stop_turn(facts: Facts) -> bool:
    """The agent first gets the turn's own input, which the interrupting message may refer to."""
    turn = facts.work.turn
    if not (turn and turn.delivered and (turn.confirmed or not turn.active_id)):
        return False
    if turn.held and not turn.checking:
        return False
    asked_already = turn.interrupted == turn.inputs[-1].id
    return not asked_already and any(message.steer == "interrupt" for message in facts.steering)


def _attend(facts: Facts) -> Action:
    """RUNNING: gets the inputs in, and ends the run if that has been asked for."""
    turn, launch, session, span = facts.work.turn, facts.work.launch, facts.session, facts.work.span
    assert turn and launch and session
    time_left = max(turn.time_left(facts.config.turns), SHORTEST_WAIT)
    seconds = POLL_INTERVAL if turn.stopping else min(SWEEP_INTERVAL, time_left)
    action: Action
    if turn.stopping and not launch.interactive and facts.interrupted_for > INTERRUPT_TIMEOUT:
        action = do.CloseProcess()
    elif turn.confirmed or (turn.stopping and session.cancels_unconfirmed):
        # The agent's own retries show a lapsed login anew at each of our tries.
        again = bool(turn.setbacks and session.waiting_on and session.waiting_on.code == "login")
        wait = Wait(session.waiting_on, seconds, again)
        action = do.Interrupt(wait) if turn.stopping else wait
    elif session.gated or (span and span.ahead_of == turn.active_id):
        action = do.OfferInput(seconds)
    else:
        action = do.TakeSnapshot()
    # Before an interrupt too, or the agent would start on a joining input by itself.
    unwanted = [one.id for one in turn.joining if one.ending or turn.stopping]
    unwanted += [turn.inputs[-1].id] if turn.stopping and not turn.confirmed else []
    action = do.WithdrawInput(tuple(unwanted), action) if unwanted else action
    if turn.stopping or not turn.confirmed:
        return action
    if facts.steering and len(turn.joining) < session.max_joining:
        return do.AddJoiningInput(facts.steering[0].id)
    return do.OfferJoiningInputs(action) if turn.joining else action


def _open_screen(facts: Facts) -> Action:
    """OPENING: a headless process first ends the run that it is in."""
    launch, obstacle = facts.work.launch, facts.delivery.obstacle
    if not (launch and facts.session):
        return do.OpenScreen()
    if not launch.interactive:
        return Wait(STARTING, SWEEP_INTERVAL) if facts.session.running else do.CloseProcess()
    if obstacle and obstacle.code == "starting":  # The agent may yet exit, with a reason to show.
        return Wait(STARTING, SWEEP_INTERVAL)
    return do.ShowScreen(obstacle if obstacle and obstacle.code == "tmux_failed" else None)


def _deliver(facts: Facts) -> Action:
    """DUE: injects the turn into the process, or starts a process that resumes or spawns."""
    turn, launch, session, found = facts.work.turn, facts.work.launch, facts.session, facts.delivery
    if turn and turn.refusal:
        return do.SettleRefusal(may_move=found.expendable)
    closable = launch and session and not (launch.interactive or session.busy)
    if closable and (found.rival or found.outdated):
        return do.CloseProcess()  # What the process knows is stale. A resume reads it all again.
    if found.settings_changed:  # The process has a copy of the old settings, which may allow more.
        why = "The session's settings have changed, and only a new process gets them."
        return do.CloseProcess() if found.expendable else _poll("settings_changed", why)
    if found.adoptable:
        return do.AdoptProcess()
    if found.rival:  # Two writers fork a session, and one side's turns are lost.
        why = f"Another process (pid {found.rival}) is running this session. Quit it to go on."
        return _poll("session_in_use", why)
    if found.obstacle:
        return Wait(found.obstacle, SWEEP_INTERVAL if session else POLL_INTERVAL)
    if session:
        return do.AddInput()
    if not facts.has_slot:
        why = f"All {facts.config.sessions.max_warm} session slots are in use (sessions.max_warm)."
        why += " This thread is in line; a session with background tasks keeps its slot."
        return Wait(Reason(code="capacity", message=why), IDLE_INTERVAL)
    return do.StartProcess("resume" if found.transcript else "spawn", found.transcript)


def _poll(code: str, why: str) -> Wait:
    return Wait(Reason(code=code, message=why), POLL_INTERVAL)


def _rest(facts: Facts) -> Action:
    """HELD or IDLE: sleeps until the hold ends, or until the process has been idle too long."""
    launch, hold = facts.work.launch, hold_of(facts)
    if facts.answer_in_flight:
        return Wait(facts.work.waiting_on, SWEEP_INTERVAL)
    if facts.background and not hold:
        return Wait(facts.background, POLL_INTERVAL)
    asking = facts.work.asking and facts.thread.delegated and facts.thread.state == "active"
    if not (launch or hold or (asking and not facts.deleted)):
        return do.Retire()
    seconds = IDLE_INTERVAL
    if hold and hold.recheck_at:
        seconds = min(seconds, hold.recheck_at - facts.now)
    if slot_need(facts) == "idle":
        seconds = min(seconds, _idle_time_left(facts))
    reason = hold.reason if hold else ASKING if asking else None
    return Wait(reason, max(seconds, SHORTEST_WAIT), bool(hold and hold.repeat))

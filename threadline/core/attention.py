"""Which reasons to wait need the owner, by their codes, and what the owner can do."""

# With these, the thread is at work, though its agent isn't.
AT_WORK = {"starting", "setup", "check", "merge"}
LIMITS = {"hop_limit", "cost_limit"}
# For these, `threadline continue` says that the thread goes on.
PAUSES = {"login", "usage_limit", "backoff", "restarting", "launch_failed", "child_limit", *LIMITS}
# Only the owner can end these.
NEEDS_OWNER = {"login", "trust", "no_hooks", "inbox", "session_in_use", "fault", *LIMITS}
NEEDS_OWNER |= {"usage_limit", "submit_key", "settings_changed"}
# These end by themselves, unless the person has walked away.
MAY_NEED_OWNER = {"dialog", "draft", "copy_mode", "suspended", "pane_setting", "tmux_failed"}
# So do the machine's troubles, such as a program that is missing during a reinstall.
MAY_NEED_OWNER |= {"no_claude", "no_codex", "no_program", "no_tmux", "no_folder", "launch_failed"}
MAY_NEED_OWNER |= {"claude_too_old", "codex_too_old", "tmux_too_old", "loopback_proxied"}

# What the owner can do about a reason. `{}` stands for the thread's label.
REMEDIES = {
    "login": "Log in again or add credit, then run: threadline continue {}",
    "usage_limit": "To try sooner, run: threadline continue {}",
    "settings_changed": "To restart it now, run: threadline stop {}",
    "background": "To end the wait, run: threadline finish {}",
    "question": "Read it with: threadline show {}",
    "dialog": "Answer it with: threadline attach {}",
    "trust": "Answer it with: threadline attach {}",
    "draft": "The message goes in once that is sent or cleared. See: threadline attach {}",
    "hop_limit": "Let them go on with: threadline continue {}",
    "child_limit": "Or start it now with: threadline continue {}",
    "cost_limit": "Allow more with: threadline continue {} --budget USD",
    "copy_mode": "Leave it by pressing q, after: threadline attach {}",
}

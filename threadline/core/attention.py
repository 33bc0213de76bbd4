"""Which of the reasons to wait are the owner's business."""

LIMITS = {"hop_limit", "cost_limit"}
# No amount of patience ends these.
NEEDS_OWNER = {"login", "trust", "no_hooks", "inbox", "session_in_use", "fault", *LIMITS}
# These end by themselves, unless the person has walked away.
FORGOTTEN = {"dialog", "draft", "copy_mode", "suspended", "pane_setting", "tmux_failed"}

"""Which of the reasons to wait are the owner's business."""

LIMITS = {"hop_limit", "cost_limit"}
# No amount of patience ends these.
NEEDS_OWNER = {"login", "trust", "no_hooks", "inbox", "session_in_use", "fault", *LIMITS}
NEEDS_OWNER |= {"usage_limit", "submit_key", "settings_changed"}
# These end by themselves, unless the person has walked away.
FORGOTTEN = {"dialog", "draft", "copy_mode", "suspended", "pane_setting", "tmux_failed"}
# So do the machine's troubles, such as a program that is missing during a reinstall.
FORGOTTEN |= {"no_claude", "no_codex", "no_program", "no_tmux", "no_folder", "launch_failed"}
FORGOTTEN |= {"claude_too_old", "codex_too_old", "tmux_too_old", "loopback_proxied"}

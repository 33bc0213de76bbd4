"""The tmux server that agents run in, and its panes."""

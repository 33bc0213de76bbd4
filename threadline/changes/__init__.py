"""Tracks what an agent changed, with git: snapshots in a private store, diffs, and worktrees."""

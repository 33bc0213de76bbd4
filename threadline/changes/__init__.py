"""What an agent changed: git snapshots in a store of our own, diffs, and worktrees."""

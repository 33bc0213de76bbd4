"""What becomes of a thread's work: worktrees, merges, discards, undos and forks."""

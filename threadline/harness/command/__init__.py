"""Any program that reads and writes JSON lines. See docs/reference/command-agents.md."""

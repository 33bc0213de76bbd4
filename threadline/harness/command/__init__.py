"""Any program that reads and writes JSON lines. docs/command.md has the protocol."""

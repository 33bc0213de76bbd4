"""The operating system: processes, file events and environments."""

"""SQLite: threads, messages, resume entries and the event journal."""

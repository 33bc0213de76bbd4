"""Exchanges sealed messages with other homes, through relays. See docs/internals/protocol.md."""

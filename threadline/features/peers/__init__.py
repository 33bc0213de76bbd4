"""Exchanges sealed messages with other people's homes, through relays. See docs/protocol.md."""

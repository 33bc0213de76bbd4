"""Other people's Threadlines: identity, sealing, trust and delivery. See docs/protocol.md."""

"""Any agent that speaks the Agent Client Protocol, version 1. See docs/reference/harnesses.md."""

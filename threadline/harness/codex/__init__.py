"""The harness for OpenAI's Codex CLI. docs/reference/harnesses.md compares it with Claude."""

"""The harness for OpenAI's Codex CLI. docs/codex.md says how it differs from Claude."""

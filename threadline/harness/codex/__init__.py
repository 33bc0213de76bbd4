"""OpenAI's Codex CLI, by its app server. docs/codex.md says how it differs from Claude."""

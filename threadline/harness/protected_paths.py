"""Paths that an agent program or git would later run or obey. Only `full` may write them."""

FOLDERS = (".git", ".claude", ".codex", ".agents")
FILES = (".mcp.json", "CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", "AGENTS.override.md")

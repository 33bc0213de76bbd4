"""What some harness, or git, would later run or obey. No session below `full` may write it."""

FOLDERS = (".git", ".claude", ".codex", ".agents")
FILES = (".mcp.json", "CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", "AGENTS.override.md")

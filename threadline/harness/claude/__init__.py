"""The harness for Claude Code. integration/test_contract.py pins what it relies on."""

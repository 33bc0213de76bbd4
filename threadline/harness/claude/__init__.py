"""Claude Code. integration/test_contract.py pins each behaviour that this leans on."""

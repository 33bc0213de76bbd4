"""Takes messages in, and sees each one through to a final state."""

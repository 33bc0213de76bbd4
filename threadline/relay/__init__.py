"""The relay server: it stores and forwards sealed mail, and can read none of it."""

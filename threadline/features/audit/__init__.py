"""Audit sessions: a trail of what agents did, the checks on it, and daily reports."""

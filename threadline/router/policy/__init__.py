"""The rules that hold a thread back or end it: limits, approvals, children and trust."""

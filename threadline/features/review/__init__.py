"""Reviews: a frozen diff, findings on its lines, and the message that takes them to the agent."""

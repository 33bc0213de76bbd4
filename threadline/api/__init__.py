"""The control API and the sessions' tools, without the features' own."""

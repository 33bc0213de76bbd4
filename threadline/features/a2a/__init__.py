"""The A2A protocol: a server for our agents, and a client for other people's."""

"""Memory that outlasts a thread, kept in the user's own Memoir."""

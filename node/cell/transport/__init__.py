"""How requests and replies travel between processes: over the holder's socket, and over HTTP."""

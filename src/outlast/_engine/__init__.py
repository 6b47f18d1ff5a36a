"""The engine's I/O: the client, the worker, the committer and the running of steps."""

"""One body, with no I/O: its definition, its context, its loop and its replay."""

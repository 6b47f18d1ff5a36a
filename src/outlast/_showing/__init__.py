"""How runs are put to people, for the command line and the dashboard alike."""

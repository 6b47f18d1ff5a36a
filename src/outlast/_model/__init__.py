"""Plain data: runs, journal entries, errors, durations and the codec."""

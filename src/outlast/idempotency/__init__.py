"""A server's answers, committed with their effects and given again to a repeated request."""

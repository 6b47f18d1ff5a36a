"""The testkit for agents."""

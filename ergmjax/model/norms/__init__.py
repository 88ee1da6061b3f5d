"""Norms: the agents that control each tie, and the rule that resolves their choices into the tie's state."""

"""Per-agent arguments, such as rates and coefficients."""

from typing import Any

from ergmjax.model.norms.control import Control

MAX_LISTED_AGENTS = 6


def order_by_agent(values: Any, control: Control, kind: str) -> Any:
    """Returns a mapping or a series as a list in the order of `control.agents`, and any other `values` unchanged.

    `kind` names one value in error messages, as in "rate".
    """
    if not hasattr(values, "keys"):
        return values
    values_by_name = {str(agent): value for agent, value in values.items()}
    agents = list(map(str, control.agents))
    # A RangeIndex holds row numbers, not agents' names, unless the two coincide.
    if hasattr(getattr(values, "index", None), "step") and values_by_name.keys() != set(agents):
        return values.tolist()
    if unknown_agents := values_by_name.keys() - set(agents):
        raise ValueError(f"A {kind} is given for {min(unknown_agents)!r}, but the agents are {format_agents(control)}.")
    if missing := [agent for agent in agents if agent not in values_by_name]:
        raise ValueError(f"No {kind} is given for the agent {missing[0]!r}. Every agent needs one.")
    return [values_by_name[agent] for agent in agents]


def format_agents(control: Control) -> str:
    """Returns the names of the first agents, for error messages."""
    omitted_count = len(control.agents) - MAX_LISTED_AGENTS
    return ", ".join(map(repr, control.agents[:MAX_LISTED_AGENTS])) + f" and {omitted_count:,} more" * (
        omitted_count > 0
    )

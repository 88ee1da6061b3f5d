"""Control lists: the agents whose choices determine each tie."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any, Self

import numpy as np

from ergmjax.io.limits import MAX_NODES
from ergmjax.model.norms.rules import MAX_CONTROLLERS
from ergmjax.runtime.validation import validate_choice, validate_integer
from ergmjax.terms.arguments import format_r_value

NO_AGENT = -1


@dataclass(frozen=True, eq=False, repr=False)
class Control:
    """The controllers of each tie. Create one with `Control.of` or another of the class methods.

    Each takes `nodes` as a node count, which labels the nodes 0, 1, ..., or as a Network, whose labels it uses.
    """

    name: str
    nodes: tuple[Hashable, ...]
    agents: tuple[Hashable, ...]
    # The controllers' indices in `agents`, padded with NO_AGENT, with shape (n or 1, n or 1, max_list_length).
    lists: np.ndarray
    # The name of the attribute that defines the managers' divisions, and its values as strings.
    divisions: tuple[str, list[Any]] | None = None

    @classmethod
    def of(cls, nodes: Any, lists: Any, agents: Sequence[Hashable] | None = None) -> Self:
        """Returns the control that `lists` defines: a function or a mapping from two nodes to their tie's controllers.

        Agents are named by strings or integers. By default, `agents` is the nodes if `lists` has no other agent, and
        otherwise the sorted agents of `lists`.

        >>> Control.of(3, lambda i, j: ["mayor", "council"] if 0 in (i, j) else ["mayor"]).agents
        ('council', 'mayor')
        """
        names = _get_node_labels(nodes)
        if callable(lists):
            lists = {pair: lists(*pair) for pair in permutations(names, 2)}
        if not isinstance(lists, Mapping):
            raise ValueError("lists must be a function of two nodes, or a mapping from pairs of nodes to agents.")
        validated_lists = {
            pair: _validate_agents(f"The controllers of {pair!r}", members) for pair, members in lists.items()
        }
        if not (used_agents := {agent for members in validated_lists.values() for agent in members}):
            raise ValueError("Every control list is empty.")
        if agents is None:
            agents = names if used_agents <= set(names) else sorted(used_agents, key=lambda a: (isinstance(a, str), a))
        node_indices, agent_indices = (
            {name: k for k, name in enumerate(labels)} for labels in (names, _validate_agents("agents", agents, None))
        )
        if unknown_agents := used_agents - agent_indices.keys():
            raise ValueError(f"{min(unknown_agents, key=str)!r} controls a tie, but is not among the agents.")
        table = np.full((len(names), len(names), max(map(len, validated_lists.values()))), NO_AGENT, np.int32)
        for pair, members in validated_lists.items():
            if not isinstance(pair, tuple) or len(pair) != 2 or len(node_indices.keys() & pair) != 2:
                raise ValueError(f"{pair!r} is not a pair of two nodes, such as {names[:2]!r}.")
            table[node_indices[pair[0]], node_indices[pair[1]], : len(members)] = [
                agent_indices[agent] for agent in members
            ]
        return cls("own lists", names, tuple(agent_indices), table)

    @classmethod
    def endpoints(cls, nodes: Any) -> Self:
        """Returns control by both endpoints of a tie: first the sender, or the earlier node, and then the other."""
        names = _get_node_labels(nodes)
        return cls("the endpoints", names, names, np.moveaxis(np.indices((len(names),) * 2, np.int32), 0, -1))

    @classmethod
    def sender(cls, nodes: Any) -> Self:
        """Returns control by the node that sends a directed tie."""
        names = _get_node_labels(nodes)
        return cls("the sender", names, names, np.arange(len(names), dtype=np.int32)[:, None, None])

    @classmethod
    def committee(cls, nodes: Any, members: int | Sequence[Hashable]) -> Self:
        """Returns control of every tie by the same agents. `members` is their names, or their number."""
        if not isinstance(members, Iterable):
            members = [f"member {k + 1}" for k in range(validate_integer("members", members, 1, MAX_CONTROLLERS))]
        if not (agents := _validate_agents("The members", members)):
            raise ValueError("A committee needs a member.")
        lists = np.arange(len(agents), dtype=np.int32)[None, None]
        return cls(f"a committee of {len(agents)}", _get_node_labels(nodes), agents, lists)

    @classmethod
    def authorities(cls, nodes: Any, first: Hashable = "first", second: Hashable = "second") -> Self:
        """Returns control of every tie by two agents, such as two towns that may build roads."""
        committee = cls.committee(nodes, [first, second])
        return cls("two authorities", committee.nodes, committee.agents, committee.lists)

    @classmethod
    def managers(cls, nodes: Any, divisions: Any, between: str = "chief") -> Self:
        """Returns control by one manager for the ties inside each division.

        `between` gives ties between two divisions to one "chief", or to "both" managers. `divisions` is the name of a
        Network's attribute, or has a value for each node. Each manager is named after the division. The agents are
        sorted, with the chief last.
        """
        import pandas as pd

        names, source = _get_node_labels(nodes), None
        if isinstance(divisions, str):
            if not hasattr(nodes, "attribute"):
                raise ValueError(f"The attribute {divisions!r} needs a Network as the nodes.")
            source = divisions, list(map(format_r_value, nodes.attribute(divisions)))
            divisions = nodes.attribute(divisions)
        divisions = align_to_nodes(divisions, names)
        if np.shape(divisions) != (len(names),) or pd.isna(divisions := pd.Series(divisions)).any():
            raise ValueError(f"divisions must have a value for each of the nodes, {names[0]!r} to {names[-1]!r}.")
        division_codes, levels = pd.factorize(divisions, sort=True)
        managers = [level if isinstance(level, int) else str(level) for level in levels.tolist()]
        is_same_division = division_codes[:, None] == division_codes
        if validate_choice("between", between, ("chief", "both")) == "chief":
            managers, lists = [*managers, "chief"], np.where(is_same_division, division_codes, len(managers))[..., None]
        else:
            lists = np.stack(
                np.broadcast_arrays(division_codes[:, None], np.where(is_same_division, NO_AGENT, division_codes)),
                axis=-1,
            )
        return cls(
            "the managers", names, _validate_agents("The managers", managers, None), lists.astype(np.int32), source
        )

    def __repr__(self) -> str:
        return f"<Control by {self.name}: {len(self.agents)} agents over {len(self.nodes)} nodes>"

    @property
    def lengths(self) -> np.ndarray:
        """The number of controllers of each tie, with shape (n or 1, n or 1). The diagonal is undefined."""
        return (self.lists != NO_AGENT).sum(-1)

    def to_undirected(self) -> Self:
        """Returns the control with one list for both orders of a pair: the earlier node's, or the only one given."""
        if self.lists.shape[:2] == (1, 1):
            return self
        n = len(self.nodes)
        forward = np.broadcast_to(self.lists, (n, n, self.lists.shape[-1]))
        backward, is_given = forward.swapaxes(0, 1), forward[..., 0] != NO_AGENT
        if (differs := is_given & is_given.T & (np.sort(forward) != np.sort(backward)).any(-1)).any():
            i, j = (self.nodes[k] for k in np.argwhere(differs)[0])
            raise ValueError(
                f"The ties are undirected, but under control by {self.name} the one from {i!r} to {j!r} has other "
                "controllers than the reverse tie."
            )
        is_kept = is_given & (~np.tri(n, dtype=bool) | ~is_given.T)
        return type(self)(self.name, self.nodes, self.agents, np.where(is_kept[..., None], forward, backward))


def align_to_nodes(values: Any, nodes: Sequence[Hashable]) -> Any:
    """Returns a mapping or series `values` in the order of `nodes`, with NaN for missing nodes.

    Other `values` are returned unchanged.
    """
    import pandas as pd

    if not hasattr(values, "keys"):
        return values
    series, labels = pd.Series(values), list(map(str, nodes))
    # A series is ordered, so it is joined by label only if both sides have labels. A RangeIndex is not labels.
    has_labels = isinstance(values, Mapping) or (
        isinstance(nodes[0], str) and not isinstance(series.index, pd.RangeIndex)
    )
    if not has_labels and set(map(str, series.index)) != set(labels):
        return series
    return series.rename(str).reindex(labels)


def _get_node_labels(nodes: Any) -> tuple[Hashable, ...]:
    if hasattr(nodes, "labels"):
        return tuple(nodes.labels)
    return tuple(range(validate_integer("nodes, unless it is a Network,", nodes, 2, MAX_NODES)))


def _validate_agents(description: str, members: Any, max_count: int | None = MAX_CONTROLLERS) -> tuple[Hashable, ...]:
    if isinstance(members, str | set | frozenset) or not isinstance(members, Iterable):
        raise ValueError(f"{description} must be a list of agents, not {members!r}.")
    agents = tuple(agent.item() if isinstance(agent, np.generic) else agent for agent in members)
    if not all(isinstance(agent, str | int) for agent in agents) or len(set(agents)) < len(agents):
        raise ValueError(f"{description} must be different agents, named by strings or integers, not {agents!r}.")
    if max_count and len(agents) > max_count:
        raise ValueError(f"{description} are {len(agents):,}, but a tie can have at most {max_count:,} controllers.")
    return agents

"""The parts of a fit's summary that describe its networks and its model."""

from collections.abc import Sequence

import numpy as np

from ergmjax.data.network import Network
from ergmjax.io.limits import FIXED_DYADS
from ergmjax.model.norms.norm import Norm, describe_norm


def describe_networks(networks: Sequence[Network], dyad_count: int) -> str:
    """Returns the numbers of nodes, ties and missing dyads of `networks`. `dyad_count` counts observed free dyads."""
    tie_count, missing_count = (
        sum(int(select(network.adjacency).sum()) // (2 - network.directed) for network in networks)
        for select in (lambda y: y == 1, np.isnan)
    )
    return (
        f"{len(networks):,} networks, " * (len(networks) > 1) + f"{sum(network.n for network in networks):,} nodes, "
        f"{tie_count:,} {'directed' if networks[0].directed else 'undirected'} tie{'s' * (tie_count != 1)}, "
        f"{dyad_count:,} dyads, {missing_count:,} missing dyad{'s' * (missing_count != 1)}"
    )


def list_model_notes(networks: Sequence[Network], norm: str | Norm, reference: str) -> list[str]:
    """Returns a sentence for each assumption of the model that is not the default."""
    notes = []
    if str(norm) != "unilateral":
        notes.append(f"The estimates are the agents' utilities under {describe_norm(norm)}.")
    if reference != "counting":
        notes.append(f"The reference measure is {reference}.")
    if any(np.isnan(network.adjacency).any() for network in networks):
        notes.append("The missing ties are assumed to be missing at random.")
    if any(FIXED_DYADS in network.covariates for network in networks):
        notes.append("Structural zeros and ones are fixed, and are not counted among the dyads.")
    return notes

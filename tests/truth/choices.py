"""A reference choice process from section 3 of the paper: a generator matrix over all prosphoric arrays."""

from itertools import product

import numpy as np
from scipy.sparse import lil_array
from scipy.sparse.linalg import expm_multiply
from scipy.special import expit, softmax

from tests.truth import brute

RULES = {
    "unilateral": lambda offers: offers[0],
    "symphonic": all,
    "epibolic": any,
    "majority": lambda offers: sum(offers) > len(offers) / 2,
    "at least 2": lambda offers: sum(offers) >= 2,
    "xor": lambda offers: sum(offers) % 2 == 1,
}


def compute_offset(rule, controller_count):
    tie_outcome_count = sum(bool(rule(offers)) for offers in product((False, True), repeat=controller_count))
    return np.log(tie_outcome_count / (2**controller_count - tie_outcome_count))


def compute_ergm_distribution(potentials, offsets, n, directed):
    """Returns the probabilities of `enumerate_graphs`. `offsets` broadcasts to (n, n), and has each tie's offset."""
    i, j = brute.get_dyad_indices(n, directed)
    return softmax(potentials + brute.enumerate_graphs(n, directed)[:, i, j] @ np.broadcast_to(offsets, (n, n))[i, j])


class ReferenceProcess:
    """A continuous-time Markov chain whose state index has one bit for each controller slot in `slots`."""

    def __init__(self, n, directed, get_controllers, rule, utility, rate=lambda agent, i, j: 1):
        dyads = [(int(i), int(j)) for i, j in zip(*brute.get_dyad_indices(n, directed), strict=True)]
        self.slots = [
            (i, j, slot_index, agent) for i, j in dyads for slot_index, agent in enumerate(get_controllers(i, j))
        ]
        states, graphs = range(2 ** len(self.slots)), brute.enumerate_graphs(n, directed)

        def compute_graph_index(state):
            offers = [[bool(state >> k & 1) for k, slot in enumerate(self.slots) if slot[:2] == dyad] for dyad in dyads]
            return sum(bool(rule(dyad_offers)) << dyad_index for dyad_index, dyad_offers in enumerate(offers))

        self.graph_indices = np.array([compute_graph_index(state) for state in states])
        self.generator = lil_array((len(states), len(states)))
        for k, (i, j, _, agent) in enumerate(self.slots):
            utilities = np.array([utility(agent, y) for y in graphs])[self.graph_indices]
            for state in states:
                transition_rate = rate(agent, i, j) * expit(utilities[state ^ 1 << k] - utilities[state])
                self.generator[state ^ 1 << k, state] += transition_rate
                self.generator[state, state] -= transition_rate

    def compute_distribution(self, time, start=None):
        """Returns the state distribution at `time`, from the distribution `start`, or from the state of no offers."""
        start = np.arange(len(self.graph_indices)) == 0 if start is None else start
        return expm_multiply(time * self.generator.tocsc(), start.astype(float))

    def get_state_index(self, choices):
        choices = np.asarray(choices, np.int64)
        return sum(choices[..., slot_index, i, j] << k for k, (i, j, slot_index, _) in enumerate(self.slots))

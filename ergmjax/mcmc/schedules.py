"""Selection of the Gibbs kernel for a model, a schedule and a number of chains."""

from ergmjax.backends import Backend
from ergmjax.backends.costs import estimate_update_cost
from ergmjax.graphs.bitset import WORD_BITS
from ergmjax.mcmc.checkerboard import CheckerboardKernel
from ergmjax.mcmc.kernel import Kernel
from ergmjax.mcmc.single_word import SingleWordKernel
from ergmjax.mcmc.systematic_scan import MAX_FUSION_COST, SystematicScanKernel
from ergmjax.runtime.validation import validate_choice
from ergmjax.terms.term_set import TermSet

# An unrolled sweep with more vector operations than this takes too long to compile.
MAX_UNROLLED_SWEEP_COST = 2500
# The sparse scan takes about two seconds to compile, which the default number of sweeps amortizes only if each has
# at least this many steps.
MIN_SPARSE_SCAN_STEPS = 50_000
SCHEDULES = ("auto", "sequential", "checkerboard")


def validate_schedule(terms: TermSet, schedule: str) -> str:
    """Returns `schedule`, or raises ValueError if it is invalid for `terms`."""
    if validate_choice("schedule", schedule, SCHEDULES) == "checkerboard" and (names := terms.non_markov_names):
        raise ValueError(
            f"The checkerboard schedule would sample the wrong distribution: under {', '.join(names)}, "
            'dyads with no node in common still depend on each other. Use schedule "sequential" or "auto".'
        )
    return schedule


def select_kernel(
    backend: Backend,
    terms: TermSet,
    schedule: str,
    chain_count: int,
    *,
    allow_unrolling: bool = True,
    is_short: bool = False,
) -> Kernel:
    """Returns the fastest kernel that implements `schedule` for `chain_count` chains.

    Args:
        allow_unrolling: Whether a whole sweep may be one fusion. It must be false if the graphs are read after a
            single sweep, because XLA would repeat that sweep inside every fusion that reads them.
        is_short: Whether the run is so short that few chains do not amortize the compilation of the sparse scan.
    """
    is_matching_faster = not terms.non_markov_names and backend.is_checkerboard_faster(terms.n, chain_count)
    if validate_schedule(terms, schedule) == "checkerboard" or (schedule == "auto" and is_matching_faster):
        return CheckerboardKernel(terms.n, terms.directed)
    sweep_cost = terms.dyad_count * estimate_update_cost(terms)
    is_small = terms.dyad_count <= WORD_BITS and sweep_cost <= MAX_UNROLLED_SWEEP_COST
    if allow_unrolling and is_small and chain_count >= backend.min_unrolled_chain_count:
        return SingleWordKernel(terms.n, terms.directed, fusion_count=-(-sweep_cost // MAX_FUSION_COST))
    # A step takes about equally long for any tile.
    step_count = terms.dyad_count * -(-chain_count // backend.choose_tile_size(terms))
    return SystematicScanKernel.from_terms(backend, terms, not is_short or step_count >= MIN_SPARSE_SCAN_STEPS)

"""The limits on a network: its size, and the dyads that may not change. Models import them without pandas."""

MAX_NODES = 2048
# The covariate that is 1 for each dyad that a model must keep as observed.
FIXED_DYADS = "fixed_dyads"


class TooLargeError(ValueError):
    pass


def check_size(n: int) -> None:
    if n > MAX_NODES:
        raise TooLargeError(
            f"A network can have at most {MAX_NODES:,} nodes, but this one has {n:,}. Its ties and each covariate "
            f"would take about {8 * n * n / 1e6:,.0f} MB of memory. Model a part of it."
        )

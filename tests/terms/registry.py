"""Formulas that cover the whole registry, so that a new term is tested without being named in a test."""

from collections import defaultdict

from ergmjax.terms import TERMS


def get_examples_by_family(directed):
    """Returns the example terms of each family, for directed or undirected graphs."""
    by_family = defaultdict(list)
    for term in dict.fromkeys(TERMS.values()):
        if term.is_built_in and term.directed in (None, directed):
            by_family[term.build.__module__.split(".")[-1]] += [
                f"{term.names[0]}({arguments})" for arguments in term.examples
            ]
    return by_family


def build_full_formula(directed):
    return " + ".join(term for family in get_examples_by_family(directed).values() for term in family)

"""Digests that sweeps store. The expected values are the first 16 digits of those that release 0.7.2 computes."""

import jax.numpy as jnp
import numpy as np
import pytest

import ergmjax as ej
from ergmjax import terms
from ergmjax.graphs.functions import GraphFunction

INDICES = np.arange(5)
DISTANCE = abs(INDICES[:, None] - INDICES)
NODES = {"group": list("abcab"), "age": [20, 31, 45, 27, 60]}
COVARIATES = {"distance": DISTANCE / 4, "near": DISTANCE < 3}
# Each formula has the digest on an undirected network, and that on a directed one.
EXPECTED_DIGESTS = {
    "edges": ("37d07fe0242a9b9a", "cc7fc3ccc1394adf"),
    'edgecov("distance") + nodecov("age") + nodematch("group")': ("a96711de0963d79c", "f438881c4b8806eb"),
    'nodefactor("group") + nodemix("group")': ("46a17ab61a2be642", "271600c3489252aa"),
    "sociality + kstar(2:3) + gwdegree(0, TRUE)": ("4f2f0c62420e9360", None),
    "sender + istar(2) + odegree(1)": (None, "cc0fea1e28e9e07a"),
    'mutual + asymmetric("group")': (None, "6ce7c98032d27ba6"),
    "triangle + triadcensus + twopath": ("d8d2e88518d95447", "212c49a306b62809"),
    'esp(1, "ITP") + nsp(0) + gwdsp(0, TRUE)': ("d258e602fec8356e", "ba3836a0a7babd9a"),
    "cycle(3:4)": ("6693423857f90753", "728d39e85b6a4b43"),
    'triangle("group") + localtriangle("near")': ("82653e30c859b73a", "1c97113628dd2709"),
    "hubs": ("184344a7b934a853", "db0dcc8e59db2139"),
    # This digest covers the StableHLO text of the function, which a new release of JAX may change.
    "maxdegree": ("fed479183b220e2e", "9dfd60658236b5e1"),
}


def build_network(directed):
    return ej.Network((DISTANCE == 1).astype(int), nodes=NODES, directed=directed, covariates=COVARIATES)


@pytest.fixture(autouse=True)
def _register_user_terms(monkeypatch):
    builders = {
        "hubs": lambda net: terms.Degree.of(net, "hubs", lambda degree: (degree >= 2) / 4),
        "maxdegree": lambda net: terms.WholeGraph.of(net, "maxdegree", lambda y: jnp.max(y.sum(0))),
    }
    for name, build in builders.items():
        monkeypatch.setitem(terms.TERMS, name, terms.base.Term((name,), build, None, "", ("",)))


@pytest.mark.parametrize(
    ("formula", "directed", "expected"),
    [
        (formula, directed, digest)
        for formula, digests in EXPECTED_DIGESTS.items()
        for directed, digest in zip((False, True), digests, strict=True)
        if digest
    ],
)
def test_term_digests_are_unchanged(formula, directed, expected):
    assert ej.Model(formula, build_network(directed)).terms.compute_fingerprint()[:16] == expected


@pytest.mark.parametrize(("directed", "expected"), [(False, "ce3c59e3e0e43ce2"), (True, "1e75ec4253d1e2e3")])
def test_digest_with_mask_and_per_tie_offsets_is_unchanged(directed, expected):
    network = build_network(directed)
    norm = ej.Norm("symphonic", ej.Control.managers(network, "group", between="both"))
    model = ej.Model("edges + offset(triangle)", network, norm=norm, free=DISTANCE > 1, offset_coef=[0.5])
    assert model.names[-1] == "offset(norm)"
    assert model.terms.compute_fingerprint()[:16] == expected


@pytest.mark.parametrize(
    ("norm", "expected"),
    [
        (ej.Norm("unilateral"), "e242db9b57f6e1f3"),
        (ej.Norm("majority of 3"), "649f8db34b9de138"),
        (ej.Norm(lambda offers: offers[0] and not offers[1]), "2f2807802ca2daf7"),
        (ej.Norm("symphonic", ej.Control.managers(5, NODES["group"], between="both")), "ee042e7f14230e17"),
        (ej.Norm("xor", ej.Control.of(3, lambda i, j: ["mayor", "council"])), "964dd38ccfe80acc"),
    ],
    ids=str,
)
def test_norm_digests_are_unchanged(norm, expected):
    assert norm.fingerprint[:16] == expected


def test_function_digests_are_unchanged():
    weights = np.arange(16.0).reshape(4, 4)
    function = GraphFunction.from_function("observable", "x", lambda y: jnp.max((weights * y).sum(0)), 4)
    # Both cover StableHLO text, which a new release of JAX may change. `content_digest` is that of release 0.8.0.
    assert (function.digest[:16], function.content_digest[:16]) == ("76f36319bec5b72f", "8889a6dd3ef418b7")

import math
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ergmjax as ej
from tests.truth import brute


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("edges + kstar(2)", ("edges", "kstar2")),
        ("~ edges+triangles", ("edges", "triangle")),
        ("net ~ kstar(2:3) +\n nsp(d = c(0, 2L))", ("kstar2", "kstar3", "nsp0", "nsp2")),
        ("triangle()", ("triangle",)),
        ("edges + # baseline\n gwesp(decay = .25, fixed = T)", ("edges", "gwesp.fixed.0.25")),
    ],
)
def test_formulas_are_read_as_in_r(formula, names):
    assert ej.Model(formula, 6).names == names


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("edges + triangel", "Unknown term 'triangel'. Did you mean 'triangle'"),
        ("edges +", "expected a term, but found the end"),
        ("edges + kstar(2", r"expected ',' or '\)'"),
        ("edges * triangle", r"found '\*' at character 7"),
        ("", "expected a term"),
        ("kstar", "kstar takes k"),
        ("kstar(0)", "In the term kstar: k must be .* from 1"),
        ("kstar(2.5)", r"k must be .*, not 2\.5"),
        ("kstar(2, by='x')", "kstar takes k, attr"),
        ("mutual", "mutual is for directed graphs, but this model is undirected. Use edges instead"),
        ("gwesp(0.5)", r"curved model.*\(0.5, fixed=TRUE\)"),
        ("gwdegree(fixed=TRUE)", "decay must be given"),
        ("gwesp(-1, TRUE)", "non-negative"),
        ("gwesp(log(0), TRUE)", "expected a number"),
        ("esp(1, type='TOP')", "Unknown type 'TOP'"),
        ("cycle(5)", "from 3 to 4"),
        ("triadcensus(4)", "from 0 to 3"),
        ("nodematch('office')", "needs a Network"),
        ("offset(edges, 1)", r"expected '\)'"),
        ("kstar(" + "(" * 2000, "at most 20 nested parentheses"),
        ("edges + edges", "edges twice"),
        ("kstar(__import__('os').getpid())", "Cannot parse"),
    ],
)
def test_invalid_formula_raises_specific_error(formula, message):
    with pytest.raises(ValueError, match=message):
        ej.Model(formula, 6)


@given(
    st.lists(
        st.sampled_from(
            [
                *"+~(),:=-'\" c",
                "edges",
                "kstar",
                "nsp",
                "k",
                "2",
                "0",
                "1e999",
                "T",
                "I(",
                "offset(",
                "log(",
                "NULL",
                "sociality(nodes=",
                "gwesp(",
            ]
        ),
        max_size=9,
    )
)
def test_any_string_gives_a_model_or_a_value_error(tokens):
    try:
        names = ej.Model("".join(tokens), 5).names
    except ValueError as error:
        names = [str(error)]
    assert all(names)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": 1}, "n must be .* from 2"),
        ({"n": 10**6}, "to 2,048"),
        ({"n": 5, "norm": "symfonic"}, "Did you mean 'symphonic'"),
        ({"n": 5, "directed": "yes"}, "True or False"),
        ({"n": np.zeros((5, 5))}, "or a Network"),
        ({"n": ej.example_network(), "directed": True}, "contradicts the Network"),
        ({"n": 5, "reference": "spars"}, "Did you mean 'sparse'"),
        ({"n": 5, "offset_coef": 1}, "no offset"),
        ({"n": 5, "free": np.ones((4, 4))}, r"shape \(5, 5\)"),
        ({"n": 5, "free": np.tri(5)}, "must be symmetric, but is 0 from node 1 to node 2"),
        ({"n": 5, "free": np.full((5, 5), 2)}, "only 0 and 1"),
        ({"n": 5, "free": np.eye(5)}, "no dyad free"),
    ],
)
def test_invalid_argument_raises_specific_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        ej.Model("edges", **arguments)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("kstar(2)", "kstar is for undirected graphs, but this model is directed. Use istar, ostar or twopath"),
        ("nodematch('grup')", "Did you mean 'group'"),
        ("nodematch(group)", 'write "group"'),
        ("nodecov('group')", "must be numeric"),
        ("nodecov('gap')", "missing for the node '2'"),
        ("nodefactor('age', levels=25)", r"write I\(25\)"),
        ("nodefactor('group', levels='z')", "Unknown level 'z'"),
        ("nodefactor('group', levels=c(-1, 2))", "all positive or all negative"),
        ("nodefactor('group', levels=-(1:3))", "selects none of the levels"),
        ("nodefactor('group', base=1, levels=-1)", "not both"),
        ("nodefactor('group', levels=c(1, 1))", "twice"),
        ("nodemix('group', levels2='a.b')", "takes positions"),
        ("nodematch('group', diff=1)", "TRUE or FALSE"),
        ("localtriangle('distance')", "must be symmetric"),
        ("absdiff('age', -1)", "must be finite"),
    ],
)
def test_term_incompatible_with_network_raises_specific_error(formula, message):
    nodes = {"group": list("abca"), "age": [25, 25, 30, 41], "gap": [1, None, 3, 4]}
    net = ej.Network(np.zeros((4, 4)), nodes=nodes, directed=True, covariates={"distance": np.tri(4)})
    with pytest.raises(ValueError, match=message):
        ej.Model(formula, net)


def test_labelled_graphs_and_masks_are_joined_by_label():
    net = ej.example_network(6)
    reversed_matrix, model = net.to_matrix().iloc[::-1, ::-1], ej.Model('nodecov("age") + sociality', net)
    for y in (reversed_matrix, ej.Network(reversed_matrix), net.to_networkx()):
        np.testing.assert_array_equal(model.statistics(y), brute.compute_model_statistics(model, net.adjacency))
    np.testing.assert_array_equal(
        ej.Model("edges", net, free=reversed_matrix).terms.space.get_free_dyads(), net.adjacency
    )
    with pytest.raises(ValueError, match="different nodes"):
        model.statistics(ej.example_network(5))


def test_missing_tie_is_not_treated_as_absent():
    net = ej.Network(np.array([[0, np.nan, 1], [0, 0, 0], [1, 0, 0]]), directed=True)
    with pytest.raises(ValueError, match=r"missing tie.*\(0, 1\)"):
        ej.Model("edges", net).statistics(net.adjacency)
    with pytest.raises(ValueError, match="node 1 to node 2 is missing"):
        ej.Model("edges", net).statistics(net)
    with pytest.raises(ValueError, match="node 1 to node 2 is missing"):
        ej.Model("edges", net, free=np.tri(3))


def test_the_coefficient_of_an_offset_is_fixed():
    model = ej.Model("edges + offset(triangle) + isolates", 5, offset_coef=[0.5])
    for theta in ([1, 2], [1, 0.5, 2], {"isolates": 2, "edges": 1}):
        assert model.coefficients(theta).tolist() == [1, 0.5, 2]
    assert jax.jit(model.coefficients)(np.array([1.0, 9, 2])).tolist() == [1, 0.5, 2]
    with pytest.raises(ValueError, match=r"fixed at 0\.5"):
        model.coefficients([1, 0, 2])
    with pytest.raises(ValueError, match="free="):
        ej.Model("offset(edges)", 5, offset_coef=-np.inf)


def test_batch_exceeding_memory_is_rejected_before_allocation():
    model = ej.Model("edges + sociality", 2048)
    with pytest.raises(ValueError, match=r"1,000,000 graphs on 2,048 nodes needs about [\d,.]+ GB"):
        ej.simulate(jax.random.key(0), ej.Model("edges", 2048), np.zeros((10**6, 1)))
    with pytest.raises(ValueError, match="GB of memory"):
        model.change_statistics(np.zeros((64, 2048, 2048), bool))


def test_models_that_differ_only_in_their_data_share_compiled_code(caplog):
    def sample_statistics(seed):
        model = ej.Model(
            'edgecov("distance") + nodemix("group") + localtriangle("near")', ej.example_network(9, seed=seed)
        )
        return np.asarray(model.statistics(ej.simulate(jax.random.key(0), model, np.ones(len(model.names)))))

    first = sample_statistics(0)
    with jax.log_compiles():
        assert (sample_statistics(1) != first).any()
    assert "ompil" not in caplog.text


@pytest.mark.parametrize("method", ["exact", "gibbs", "annealing"])
def test_new_coefficients_seeds_lengths_grids_and_models_compile_nothing(method, caplog):
    def run_sweep_and_simulation(seed, count):
        model, axis = ej.Model("edges + kstar(2)", 6, norm=["epibolic", "symphonic"][seed]), -np.arange(count) / count
        options = {"sweeps": 10 * count} if method == "gibbs" else {}
        ej.sweep(model, {"edges": axis, "kstar2": axis / 9}, seed, method=method, progress=False, **options)
        ej.simulate(jax.random.key(seed), model, np.full((3, 2), 1 / count), sweeps=count)

    run_sweep_and_simulation(0, 2)
    with jax.log_compiles():
        run_sweep_and_simulation(1, 7)
    assert "ompil" not in caplog.text


def test_pandas_objects_are_read_by_name():
    model, frame = ej.Model("edges + kstar(2)", 5), pd.DataFrame({"kstar2": [0.0], "edges": [-50.0]})
    for theta in (frame, frame.iloc[0]):
        assert not ej.simulate(jax.random.key(0), model, theta).any()
        assert ej.sweep(model, theta, progress=False)["density"].item() < 1e-9
    assert model.coefficients(pd.Series([1, 2])).tolist() == [1, 2]
    with pytest.raises(ValueError, match="edges is given twice"):
        model.coefficients(pd.Series([1, 2, 3], ["edges", "edges", "kstar2"]))


def test_norms_add_their_offsets():
    offsets = [ej.Model("edges", 3, norm=norm).offset for norm in ("unilateral", "epibolic", "symphonic")]
    assert offsets == pytest.approx([0, math.log(3), -math.log(3)])


def test_statistics_are_pure_and_batched():
    model = ej.Model("edges + triangle", 5)
    y = brute.draw_random_graphs(np.random.default_rng(0), 5, np.linspace(0, 1, 6)).reshape(2, 3, 5, 5)
    np.testing.assert_array_equal(jax.jit(jax.vmap(model.statistics))(y), brute.compute_statistics(model.names, y))
    assert jax.jit(ej.Model.change_statistics)(model, y).shape == (2, 3, 5, 5, 2)
    assert np.isnan(jax.jit(model.statistics)(np.triu(np.ones((5, 5)), 1))).all()


def test_importing_and_sweeping_change_no_setting_of_jax():
    script = (
        "import sys, ergmjax as ej; assert 'jax' not in sys.modules; import jax; before = dict(jax.config.values);"
        "ej.sweep(ej.Model('edges', 3), [[0.0]]); assert dict(jax.config.values) == before"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_spelling_variants_are_rejected_unless_categorical():
    def build_model(values):
        return ej.Model('nodematch("team", diff=TRUE)', ej.Network(np.zeros((3, 3)), nodes={"team": values}))

    with pytest.raises(ValueError, match="'Sales' and 'sales' of team look like spelling variants"):
        build_model(["Sales", "sales", "Ops"])
    nodes = {"team": pd.Categorical(["Sales", "sales", "Ops"]), "code": ["a", "A", "a"]}
    assert ej.Model('nodematch(c("team", "code"))', ej.Network(np.zeros((3, 3)), nodes=nodes)).names
    assert (
        len(build_model(pd.Categorical(["Sales", "sales", "Ops"])).names)
        == len(build_model(["a", "A", "b"]).names)
        == 3
    )


def test_coefficient_name_prefix_suggests_full_name():
    with pytest.raises(ValueError, match=r"Did you mean 'gwesp\.fixed\.0\.7'"):
        ej.Model("edges + gwesp(0.7, fixed=TRUE)", 5).coefficients({"edges": 0, "gwesp": 0})

import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from PIL import Image

import ergmjax as ej
from ergmjax.plot.figure_files import save_figure

MODEL = ej.Model("edges + nsp(0)", 5)
GRID = {"edges": np.linspace(-3, 3, 4), "nsp0": [2, -2, 0]}
POINTS = np.random.default_rng(0).uniform(-3, 3, (30, 2))


def run_sweep(points=GRID, **options):
    return ej.sweep(MODEL, points, progress=False, **options)


def get_hatched_artists(ax):
    return [artist for artist in (*ax.collections, *ax.patches) if artist.get_hatch()]


def test_grid_is_drawn_with_correct_orientation_on_the_given_axes():
    result, ax = run_sweep(), plt.subplots()[1]
    assert ej.plot.phase_diagram(result, "centralization", ax=ax) is ax
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("edges", "nsp0")
    assert "n = 5, unilateral" in ax.get_title()
    np.testing.assert_array_equal(ax.collections[0].get_array(), result["centralization"].sortby("nsp0").T)
    assert ej.plot.phase_diagram(result, x="nsp0").get_ylabel() == "edges"


def test_point_lists_are_scattered_and_single_axes_are_curves():
    scatter = ej.plot.phase_diagram(run_sweep(POINTS)).collections[0]
    np.testing.assert_array_equal(scatter.get_offsets(), POINTS)
    result = run_sweep({"n": [4, 5], "edges": GRID["edges"], "nsp0": 1})
    curves = ej.plot.phase_diagram(result).lines
    assert [curve.get_label() for curve in curves] == ["n = 4", "n = 5"]
    np.testing.assert_array_equal(curves[1].get_ydata(), result["density"].sel(n=5))


@pytest.mark.parametrize("points", [GRID, POINTS, GRID | {"nsp0": 0}], ids=["grid", "list", "line"])
def test_unresolved_points_are_hatched_except_in_gibbs_sweeps(points):
    result = run_sweep(points)
    assert not get_hatched_artists(ej.plot.phase_diagram(result))
    assert not get_hatched_artists(ej.plot.phase_diagram(run_sweep(points, method="gibbs")))
    result["resolved"][0] = False
    assert get_hatched_artists(ej.plot.phase_diagram(result))


def test_a_norm_shift_is_after_minus_before_on_a_symmetric_scale():
    both = run_sweep(norm=["epibolic", "symphonic"])
    before, after = both.sel(norm="epibolic"), both.sel(norm="symphonic")
    for ax in (ej.plot.norm_shift(before, after), ej.plot.norm_shift(both)):
        mesh = ax.collections[0]
        np.testing.assert_array_equal(mesh.get_array(), (after["density"] - before["density"]).sortby("nsp0").T)
        assert mesh.norm(0) == 0.5
        assert "epibolic → symphonic" in ax.get_title()
    with pytest.raises(ValueError, match="same coefficients, points and n"):
        ej.plot.norm_shift(before, run_sweep(GRID | {"nsp0": [1, 2, 3]}))


@pytest.mark.parametrize("x", ["edges", "nsp0"])
def test_the_cone_bounds_the_utilities_at_which_the_star_is_stable(x):
    result = run_sweep(norm="epibolic")
    ax = ej.plot.phase_diagram(result, x=x)
    limits = ax.axis()
    outline = ej.plot.star_cone(result, ax=ax).lines[-1].get_xydata()[:, :: 1 if x == "edges" else -1]
    star = np.zeros((5, 5))
    star[0, 1:] = star[1:, 0] = 1
    gains = (np.asarray(MODEL.change_statistics(star)) @ outline.T + np.log(3)) * (1 - 2 * star[..., None])
    np.testing.assert_allclose(gains[np.triu_indices(5, 1)].max(0), 0, atol=1e-9)
    assert ax.axis() == limits


def test_the_transition_overlay_shows_the_data():
    result = ej.sweep(ej.Model("edges + kstar(2)", 6), {"edges": GRID["edges"], "kstar2": [-1, 0, 1, 2]})
    ax = ej.plot.transition_line(result, ax=ej.plot.phase_diagram(result, x="kstar2"))
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), ej.transition_line(result)[["kstar2", "edges"]])


def test_users_text_is_not_read_as_mathtext():
    name = r"cost $\notacommand{$"
    ax = ej.plot.phase_diagram(run_sweep(observables={name: lambda y: y.sum()}), name)
    ax.figure.savefig(io.BytesIO())
    assert ax.figure.axes[1].get_ylabel() == name


def test_distribution_hysteresis_and_graph_plots():
    sample = ej.distribution(MODEL, [0, 0])
    heights = [bar.get_height() for bar in ej.plot.distribution(sample).patches]
    np.testing.assert_allclose(np.array(heights) * 1024, [1, 10, 45, 120, 210, 252, 210, 120, 45, 10, 1], atol=8)
    loop = ej.hysteresis(MODEL, GRID | {"nsp0": 0})
    np.testing.assert_array_equal(ej.plot.hysteresis(loop).lines[1].get_ydata(), loop["density"].sel(direction="down"))
    graphs = ej.typical_graphs(MODEL, [0, 0], count=2)
    assert [len(ax.collections[0].get_segments()) for ax in ej.plot.graphs(graphs)] == [4, 6]


def test_invalid_arguments_raise():
    with pytest.raises(ValueError, match="Select a slice"):
        ej.plot.phase_diagram(run_sweep(n=[4, 5]))
    with pytest.raises(ValueError, match="Did you mean 'density'"):
        ej.plot.phase_diagram(run_sweep(), "densty")
    with pytest.raises(ValueError, match=r"is for the model edges \+ nsp"):
        ej.plot.star_cone(ej.Model("edges + triangle", 5))
    for draw in (ej.plot.hysteresis, ej.plot.distribution, ej.plot.phase_diagram, ej.plot.transition_line):
        with pytest.raises(ValueError, match="needs the whole result"):
            draw(run_sweep()[["density"]])
    with pytest.raises(ValueError, match="must use the same method"):
        ej.plot.norm_shift(run_sweep(method="gibbs"), run_sweep(norm="symphonic"))


def test_an_unresolved_cell_has_no_colour_of_the_scale():
    result = run_sweep()
    result["resolved"][0] = False
    ax = ej.plot.phase_diagram(result)
    ax.figure.canvas.draw()
    assert (get_hatched_artists(ax)[0].get_facecolor() == 1).all()


def test_a_network_is_drawn_by_group_with_its_isolates_below():
    y = np.zeros((25, 25))
    y[range(19), range(1, 20)] = 1
    net = ej.Network(y + y.T, nodes={"side": ["$a$"] * 20 + ["b"] * 5})
    ax = ej.plot.graph(net, groups="side")
    tied, isolates = (scatter.get_offsets() for scatter in ax.collections[-2:])
    assert (len(tied), len(isolates)) == (20, 5)
    assert isolates[:, 1].max() < tied[:, 1].min()
    assert [(text.get_text(), text.get_parse_math()) for text in ax.get_legend().texts] == [
        ("$a$", False),
        ("b", False),
    ]
    for graph, groups in ((net, net.attribute("side")[::-1]), (net.adjacency, net.attribute("side"))):
        np.testing.assert_array_equal(ej.plot.graph(graph, groups=groups).collections[-1].get_offsets(), isolates)
    assert len(ej.plot.graph(np.zeros((25, 25))).collections[-1].get_offsets()) == 25


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().texts] if ax.get_legend() else []


def get_mesh_values(ax, index=0):
    return ax.collections[index].get_array().filled(np.nan)


@pytest.mark.parametrize("method", ["exact", "gibbs"])
@pytest.mark.parametrize("points", [GRID, POINTS, GRID | {"nsp0": 0}], ids=["grid", "list", "line"])
def test_missing_points_are_marked_distinctly_from_unresolved_ones(points, method):
    result = run_sweep(points, method=method)
    result["is_missing"] = xr.zeros_like(result["resolved"])
    result["density"][:2], result["resolved"][:2], result["is_missing"][0] = np.nan, False, True
    ax = ej.plot.phase_diagram(result)
    assert get_legend_labels(ax) == (["missing"] if method == "gibbs" else ["unresolved", "missing"])
    assert len(get_hatched_artists(ax)) == (method != "gibbs")


@pytest.mark.parametrize("method", ["exact", "gibbs"])
def test_combined_sweeps_show_each_value_and_mark_the_rest_as_missing(method):
    coarse = run_sweep(GRID | {"nsp0": [2, -1, 0]}, method=method)
    fine = run_sweep({"edges": [-1, -0.5], "nsp0": [0, 0.5]}, method=method)
    # The fine sweep has a value for this unresolved point.
    coarse["density"][1, 2], coarse["resolved"][1, 2] = np.nan, False
    combined = coarse.combine_first(fine)
    for result in (combined, combined.drop_attrs()):
        ax = ej.plot.phase_diagram(result)
        expected = combined["density"].sortby("nsp0").T
        np.testing.assert_array_equal(get_mesh_values(ax), expected)
        np.testing.assert_array_equal(get_mesh_values(ax, 1) == 0, expected.isnull())
        assert get_legend_labels(ax) == ["missing"]


def test_the_cells_of_an_even_coarse_grid_fill_the_gaps_around_a_fine_one():
    coarse = run_sweep({"edges": [-3, 0, 3], "nsp0": [-2, 0, 2]})
    fine = run_sweep({"edges": [-1, 2], "nsp0": [0.5, 1.5]})
    combined = coarse.combine_first(fine)
    ax = ej.plot.phase_diagram(combined)
    np.testing.assert_array_equal(get_mesh_values(ax), combined["density"].T)
    drawn = combined["density"].copy(data=np.fmax(get_mesh_values(ax), get_mesh_values(ax, 1)).T)
    assert drawn.notnull().all()
    assert drawn.sel(edges=-1, nsp0=-2) == coarse["density"].sel(edges=0, nsp0=-2)
    assert drawn.sel(edges=3, nsp0=0.5) == coarse["density"].sel(edges=3, nsp0=0)
    assert ax.collections[1].norm is ax.collections[0].norm
    assert not get_legend_labels(ax)
    for masked in (combined.where((combined["edges"] != 0) | (combined["nsp0"] != 0)), coarse.reindex_like(combined)):
        assert get_legend_labels(ej.plot.phase_diagram(masked)) == ["missing"]


XARRAY_OPERATIONS = {
    "where": lambda result: result.where(result["edges"] < 2),
    "reindex": lambda result: result.reindex(edges=[-3, -1, 1, 2]),
    "interp": lambda result: result.interp(edges=[-3, -1, 1, 4]),
    "merge": lambda result: xr.merge(
        [result.isel(edges=[0, 1, 2]), result.isel(edges=[3]) * np.nan], join="outer", compat="no_conflicts"
    ),
    "concat": lambda result: xr.concat(
        [result.where(result["edges"] < 0), result.isel(edges=[2, 1])], "edges", data_vars="all"
    ),
}


@pytest.mark.parametrize("operation", XARRAY_OPERATIONS.values(), ids=XARRAY_OPERATIONS)
def test_results_of_xarray_operations_are_drawn(operation):
    """Each operation keeps the first three values of edges, and leaves a fourth without data."""
    both = run_sweep(norm=["epibolic", "symphonic"])
    result = both.sel(norm="epibolic")
    for draw, source in ((ej.plot.phase_diagram, result), (ej.plot.norm_shift, both)):
        ax = draw(operation(source))
        np.testing.assert_allclose(get_mesh_values(ax)[:, :3], get_mesh_values(draw(source))[:, :3], atol=1e-12)
        assert get_legend_labels(ax) == ["missing"]
    crossings, expected = ej.transition_line(operation(result)), ej.transition_line(result.isel(edges=[0, 1, 2]))
    assert len(expected)
    np.testing.assert_allclose(crossings[["edges", "nsp0", "jump"]], expected[["edges", "nsp0", "jump"]])
    loop = ej.hysteresis(MODEL, GRID | {"nsp0": 0})
    ax = ej.plot.hysteresis(operation(loop))
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [*loop["density"].sel(direction="up")[:3], np.nan])
    assert "metastable" not in get_legend_labels(ax)


def test_no_transition_is_reported_across_points_that_are_not_computed():
    result = run_sweep({"edges": np.linspace(-3, 3, 30), "nsp0": 0})
    is_missing = abs(result["edges"]) < 2
    assert ej.transition_line(result.where(~is_missing).assign(is_missing=is_missing)).empty


def test_masked_draws_are_excluded_from_a_distribution():
    sample = ej.distribution(MODEL, [0, 0])
    bars = ej.plot.distribution(sample.where(sample["density"] > 0.75)).patches
    np.testing.assert_allclose([bar.get_height() * 1024 for bar in bars], [45, 10, 1], atol=8)


def test_names_of_norms_are_not_read_as_mathtext():
    result = run_sweep(GRID | {"nsp0": 0}, norm=["epibolic", "symphonic"]).assign_coords(norm=[r"$\notacommand$", "b"])
    for part in (result, result.isel(edges=0)):
        ej.plot.phase_diagram(part).figure.savefig(io.BytesIO(), dpi=20)


@pytest.mark.parametrize("suffix", ["png", "pdf", "svg", "svgz", "eps", "jpg", "tif", "webp", "gif"])
def test_a_figure_file_is_replaced_only_if_it_is_unchanged(tmp_path, suffix):
    path, figure = tmp_path / f"a.{suffix}", Figure((0.2, 0.2))
    for _ in range(2):
        save_figure(figure, path, overwrite=False)
    if suffix == "png":
        with Image.open(path) as image:
            image.verify()
    path.write_bytes(path.read_bytes() + b"edited")
    with pytest.raises(ValueError, match="exists already"):
        save_figure(figure, path, overwrite=False)

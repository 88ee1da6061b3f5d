"""The paper's section 4.2: friendship in a law firm, with Tables 1 and 2 and Figures 1 to 6.

DIRECTORY holds Lazega's files: ELattr.dat, ELfriend.dat and ELwork.dat from
https://www.stats.ox.ac.uk/~snijders/siena/LazegaLawyers.zip, and for the version that the paper used also lazega.dat,
the UCINET file once published at http://moreno.ss.uci.edu/data.html#lazega.
"""

import argparse
import os
import time
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import ndtr

import ergmjax as ej

FORMULA = """edges + isolates + concurrent + localtriangle("cowork") + cyclicalties("practice") + edgecov("cowork")
    + balance + nodematch("gender") + nodematch("status") + nodematch("school")
    + nodematch("office", diff=TRUE, levels=1:2) + nodematch("practice") + absdiff("age") + absdiff("seniority")
    + sociality"""
FILES = {"ucinet": ["lazega.dat", "ELattr.dat", "ELwork.dat"], "siena": ["ELfriend.dat", "ELattr.dat", "ELwork.dat"]}
COLUMNS = ["id", "status", "gender", "office", "seniority", "age", "practice", "school"]
OFFICES = {1: "Boston", 2: "Hartford", 3: "Providence"}
PRINTED = pd.read_csv(Path(__file__).with_name("law_firm_printed.csv"), index_col=0)
# The printed balance of -0.05 is rounded, and this one gives the observed density.
PRINTED_L2, BALANCE = 0.03998, -0.0543
SOCIALITIES = PRINTED.filter(like="sociality", axis=0).index
CLOSURES = ["cyclicalties.practice", "localtriangle.cowork"]
# The tables list ERGM coefficients, as the paper does. A fit under a norm gives utilities, which exclude the norm's
# offset.
NORM_OFFSETS = ej.Norm("symphonic").offset * (PRINTED.index == "edges")
DRAW_COUNT, SWEEP_COUNT = 1000, 200


def read_law_firm(directory, version):
    """Reads one `version` of the network. Two lawyers are tied if each names the other as a friend."""
    friends, nodes, work = (directory / name for name in FILES[version])
    cowork = ej.read_network(work, nodes=nodes, node_columns=COLUMNS)
    # The UCINET file has advice, friendship and co-work, one below the other.
    nominations = (
        np.loadtxt(friends, skiprows=8).reshape(3, cowork.n, -1)[1] if version == "ucinet" else np.loadtxt(friends)
    )
    options = {"symmetrize": "mutual", "self_ties": "drop", "covariates": {"cowork": cowork}}
    return ej.Network(nominations, nodes=cowork.attributes, **options)


def fit_models(net, version):
    def fit_by_contrastive_divergence(formula, l2, **options):
        return ej.fit(formula, net, "cd", l2=l2, persistent=True, norm="symphonic", **options)

    l2 = ej.fit(FORMULA, net, "mple", l2="cv", norm="symphonic").l2
    fits = {
        "cross-validated": fit_by_contrastive_divergence(FORMULA, l2),
        "at the paper's penalty": fit_by_contrastive_divergence(FORMULA, PRINTED_L2),
    }
    if version == "ucinet":
        # This fit bounds the likelihood of any coefficients that have the paper's balance coefficient.
        fixed_formula = FORMULA.replace("balance", "offset(balance)")
        fits["with balance held"] = fit_by_contrastive_divergence(fixed_formula, PRINTED_L2, offset_coef=BALANCE)
    return fits


def build_tables(fits):
    coefficients, summaries = {"paper": PRINTED}, {}
    for name, fit in fits.items():
        table = pd.DataFrame({"estimate": fit.coef + NORM_OFFSETS, "se": fit.se}).set_axis(PRINTED.index)
        table["p"] = 2 * ndtr(-abs(table["estimate"] / table["se"].where(table["se"] > 0)))
        coefficients[name] = table
        summaries[name] = {
            "l2": fit.l2,
            "log-likelihood": fit.loglik,
            "penalised": fit.loglik - fit.l2 * (table["estimate"] ** 2).sum(),
            "socialities' correlation with the paper's": table["estimate"][SOCIALITIES].corr(PRINTED["estimate"]),
        }
    return {"coefficients": pd.concat(coefficients, axis=1), "fits": pd.DataFrame(summaries).T.rename_axis("fit")}


def simulate_counterfactuals(fit, coef):
    """Returns a batch of simulated networks for each counterfactual change to the utilities `coef`."""
    changes = {"unchanged": {}, "no negative socialities": coef[SOCIALITIES].clip(lower=0)}
    changes |= {f"{name} flipped": {name: -coef[name]} for name in CLOSURES}
    samples = {name: fit.simulate(DRAW_COUNT, coef={**coef, **change}) for name, change in changes.items()}
    samples["epibolic norm"] = fit.simulate(DRAW_COUNT, coef=coef, norm="epibolic")

    rng = np.random.default_rng(0)
    permuted = {
        **coef,
        **pd.DataFrame([rng.permutation(coef[SOCIALITIES]) for _ in range(DRAW_COUNT)], columns=SOCIALITIES),
    }
    # Chains from the complete graph would reveal a dense phase that chains from the observed network miss.
    for name, start in {"": fit.model.network, ", from the complete graph": "complete"}.items():
        samples[f"permuted socialities{name}"] = ej.simulate(jax.random.key(0), fit.model, permuted, SWEEP_COUNT, start)
    return samples


def summarize_graphs(y):
    y = np.asarray(y)
    density, triangles = np.asarray(ej.density(y)), np.einsum("kij,kij->k", y @ y, y) / 6
    low, high = np.quantile(density, [0.025, 0.975])
    return {"density": density.mean(), "low": low, "high": high, "most": density.max(), "triangles": triangles.mean()}


def draw_median_graph(ax, y, net, title):
    density = np.asarray(ej.density(y))
    typical = density.argsort()[len(y) // 2]
    ej.plot.graph(y[typical], groups=net.attribute("office").map(OFFICES), ax=ax)
    ax.set_title(f"{title}\ndensity {density[typical]:.3f}", fontsize="medium")


def run_study(net, version, save_figure):
    fits, dyad_count = fit_models(net, version), net.n * (net.n - 1) / 2
    fit = fits["cross-validated"]
    rows = {("observed", ""): summarize_graphs(net.adjacency[None])}
    # The printed coefficients belong to the version that they were fitted to.
    utilities = {name: candidate.coef for name, candidate in fits.items() if not candidate.offset_coef}
    if version == "ucinet":
        printed = PRINTED["estimate"] - NORM_OFFSETS
        rows["printed", "unchanged"] = summarize_graphs(fit.simulate(DRAW_COUNT, coef=printed))
        utilities["printed, with balance -0.0543"] = pd.Series({**printed, "balance": BALANCE})

    ax = ej.plot.graph(net, groups=net.attribute("office").map(OFFICES))
    ax.set_title(f"Friendship in the law firm ({version}): {net.adjacency.sum() / 2:.0f} ties")
    save_figure(ax.figure, "figure1")
    save_figure(fit.gof(DRAW_COUNT).plot(), "figure2")

    figure, panels = plt.subplots(1, len(utilities), figsize=(4.2 * len(utilities), 3.2), layout="constrained")
    for ax, (name, coef) in zip(panels, utilities.items(), strict=True):
        ax.hist(coef[SOCIALITIES], 18, color="0.6", edgecolor="white")
        ax.set(title=name, xlabel="sociality", ylabel="lawyers")
    save_figure(figure, "figure3")

    subplot_options = {
        "nrows": 2,
        "ncols": len(utilities),
        "figsize": (4.6 * len(utilities), 9),
        "layout": "constrained",
    }
    (figure4, figure4_axes), (figure5, figure5_axes) = plt.subplots(**subplot_options), plt.subplots(**subplot_options)
    for column, (name, coef) in enumerate(utilities.items()):
        samples = simulate_counterfactuals(fit, coef)
        rows |= {(name, change): summarize_graphs(y) for change, y in samples.items()}
        draw_median_graph(
            figure4_axes[0, column], samples["no negative socialities"], net, f"{name}\nno negative socialities"
        )
        ax = figure4_axes[1, column]
        ax.hist(
            np.asarray(ej.density(samples["permuted socialities"])), np.arange(24.5, 330, 5) / dyad_count, color="0.6"
        )
        ax.axvline(rows["observed", ""]["density"], color="tab:red", label="observed")
        ax.set(title=f"{DRAW_COUNT:,} permutations of the socialities", xlabel="density", ylabel="networks")
        ax.legend()
        for ax, closure in zip(figure5_axes[:, column], CLOSURES, strict=True):
            draw_median_graph(ax, samples[f"{closure} flipped"], net, f"{name}\n{closure} flipped")

        if column != 1:
            comparison = fit.compare(samples["epibolic norm"], title=f"The epibolic norm, with the utilities: {name}")
            save_figure(comparison.plot(), "figure6" + "_printed" * bool(column))
    save_figure(figure4, "figure4")
    save_figure(figure5, "figure5")
    return build_tables(fits) | {"counterfactuals": pd.DataFrame(rows).T.rename_axis(["utilities", "change"])}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "directory", metavar="DIRECTORY", nargs="?", type=Path, default=os.environ.get("LAZEGA") or None
    )
    parser.add_argument("--version", choices=FILES, help="By default, every version whose files are present.")
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "figures/law_firm")
    arguments = parser.parse_args()
    if arguments.directory is None:
        parser.exit(0, "Skipped: the law firm's figures, which need Lazega's files. See docs/law-firm.md.\n")

    missing_files = {
        version: [name for name in FILES[version] if not (arguments.directory / name).is_file()] for version in FILES
    }
    versions = [arguments.version] if arguments.version else list(FILES)
    if all(missing_files[version] for version in versions):
        parser.error(
            f"{arguments.directory} lacks {', '.join(missing_files[versions[-1]])}. --help says where to get them."
        )
    arguments.output.mkdir(parents=True, exist_ok=True)
    for version in versions:
        if missing_files[version]:
            print(
                f"Skipped: the {version} version, as {arguments.directory} lacks {', '.join(missing_files[version])}."
            )
            continue

        def save_figure(figure, name, version=version):
            figure.savefig(arguments.output / f"{version}_{name}.png", dpi=72)
            plt.close(figure)

        start_time = time.perf_counter()
        tables = run_study(read_law_firm(arguments.directory, version), version, save_figure)
        for name, table in tables.items():
            table.to_csv(arguments.output / f"{version}_{name}.csv", float_format="%.5g")
            print(table.to_string(float_format="{:.4g}".format))
        print(f"The {version} version took {time.perf_counter() - start_time:.0f} s.")


if __name__ == "__main__":
    main()

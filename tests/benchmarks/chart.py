"""One figure with every speedup over ergmx."""

from matplotlib.figure import Figure

PASS_COLOR, FAIL_COLOR = "#1f6fb2", "#d1491f"


def plot_speedups(rows):
    figure = Figure(figsize=(8.5, 1.3 + 0.28 * len(rows)), layout="constrained")
    ax = figure.add_subplot(xscale="log", xlabel="speedup over ergmx on the same cores; warm unless stated")
    for row_index, row in enumerate(rows.values()):
        for ratio in row["ratios"]:
            is_below_target = ratio < (row["target"] or 1)
            ax.plot(
                ratio,
                row_index,
                "X" if is_below_target else "o",
                color=FAIL_COLOR if is_below_target else PASS_COLOR,
                alpha=0.7,
                mew=0,
            )
        if row["target"]:
            ax.plot(row["target"], row_index, "k|", markersize=13)
    for marker, color, label in [
        ("o", PASS_COLOR, "one case"),
        ("X", FAIL_COLOR, "below 1x or the target"),
        ("|", "k", "target"),
    ]:
        ax.plot([], [], marker, color=color, label=label)
    ax.axvline(1, color="k", linewidth=0.8)
    ax.set_yticks(range(len(rows)), list(rows))
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.xaxis.set_major_formatter("{x:,g}x")
    ax.grid(alpha=0.25)
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    return figure

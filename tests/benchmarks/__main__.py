"""Times every feature against ergmx, and plots the speedups: python -m tests.benchmarks [PART ...]"""

import argparse
import json
import os
import secrets
from pathlib import Path

from tests.benchmarks import analyses, batches, chart, choice, equilibrium, fits, speed, terms, workflows
from tests.benchmarks.harness import SEED_VARIABLE, SPEEDUPS, describe_machine, run_isolated

DEFAULT_PARTS = {
    "seven_nodes": speed.benchmark_seven_nodes,
    "families": terms.benchmark_term_families,
    "sparse": terms.benchmark_sparse_graphs,
    "batches": batches.benchmark_batch_sizes,
    "sweeps": workflows.benchmark_sweeps,
    "fits": fits.benchmark_fits,
    "estimators": workflows.benchmark_estimators,
    "analyses": analyses.benchmark_analyses,
    "choice": choice.benchmark_choice_process,
    "files": workflows.benchmark_file_formats,
}
PARTS = DEFAULT_PARTS | {
    "equilibrium_errors": equilibrium.benchmark_equilibrium_errors,
    "interval_coverage": fits.benchmark_interval_coverage,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", choices=PARTS, help="by default, all but the last two")
parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="by default, a new one")
parser.add_argument(
    "--output", type=Path, default=Path("build/benchmarks"), help="the directory for the speedups and the chart"
)
options = parser.parse_args()

os.environ[SEED_VARIABLE] = str(options.seed)
# A cache on disk would make cold calls warm.
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
options.output.mkdir(parents=True, exist_ok=True)
print(f"{run_isolated(describe_machine)[0]}; seed {options.seed}")
for name in options.parts or DEFAULT_PARTS:
    print(f"\n## {name}", flush=True)
    SPEEDUPS.clear()
    PARTS[name]()
    (options.output / f"{name}.json").write_text(json.dumps(SPEEDUPS))

# Parts that were not requested are plotted from their last saved results.
saved_paths = (path for name in PARTS if (path := options.output / f"{name}.json").exists())
if rows := {row: values for path in saved_paths for row, values in json.loads(path.read_text()).items()}:
    chart.plot_speedups(rows).savefig(options.output / "performance.png", dpi=130)

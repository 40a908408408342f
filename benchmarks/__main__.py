"""Runs benchmarks and prints Markdown. Nothing else should be running.

python -m benchmarks [SECTION ...]
"""

import os
import pkgutil
import sys
import warnings

# These pin OpenBLAS to older kernels, which would slow the peers.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)

QUICK = ["svm", "networks", "naive_bayes", "knn"]
QUICK += ["pairs", "files", "tables", "driver", "report", "throughput"]
SEARCHES = ["default", "pruning", "srbm", "all_models", "covtype", "large", "fresh"]
SECTIONS = {name: f"{name}:measure" for name in QUICK}
SECTIONS |= {f"search-{name.partition('_')[0]}": f"searches:measure_{name}" for name in SEARCHES}
SECTIONS |= {"suite": "suite:measure_undelayed", "suite-delayed": "suite:measure_delayed"}
SECTIONS |= {"credit": "suite:measure_credit"}
SECTIONS |= {"real-classification": "real_tables:measure_classification"}
SECTIONS |= {"real-regression": "real_tables:measure_regression"}
SECTIONS |= {"tuning-again": "tuning_again:measure", "against-tpe": "against_tpe:measure"}
SECTIONS |= {"portfolio": "portfolio:measure"}
SECTIONS |= {"commands": "commands:measure_commands", "models": "commands:measure_models"}
SECTIONS |= {"regression": "regression:measure"}
SECTIONS |= {"stationary": "stationary:measure"}
SECTIONS |= {"winners": "winners:measure_replays", "one-row": "winners:measure_single_rows"}
SECTIONS |= {"changes": "changes:measure", "predict": "serving:predict"}
SECTIONS |= {"replay": "prediction_log:measure_replay", "log": "prediction_log:measure_scale"}
SECTIONS |= {"serve": "http_server:measure_throughput"}
SECTIONS |= {"serve-memory": "http_server:measure_memory"}


def main(names):
    from benchmarks.ratio import Ratio
    from tuner.reporting.tables import Table, render_tables

    if not set(names) <= SECTIONS.keys():
        raise SystemExit(f"{__doc__}\nSections: {' '.join(SECTIONS)}\nDefault: {' '.join(QUICK)}")
    warnings.simplefilter("ignore")
    for name in names or QUICK:
        results = list(pkgutil.resolve_name(f"benchmarks.{SECTIONS[name]}")())
        tables = [result for result in results if isinstance(result, Table)]
        rows = [
            [r.work, r.peer, r.ours_seconds, r.peer_seconds, f"{r.speedup:.1f}", r.target, r.note]
            for r in results
            if isinstance(r, Ratio)
        ]
        columns = ["work", "peer", "ours, s", "peer, s", "ratio", "target", "note"]
        print(
            render_tables(tables + [Table(name, columns, rows)] * bool(rows), "markdown"),
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])

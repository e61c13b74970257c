"""Run the operator benchmarks, and rewrite the tables of docs/operator-speed.md.

python -m benchmarks.update_operator_table
"""

import math
from collections import defaultdict
from statistics import geometric_mean

from benchmarks.operator_cases import CASES, TYPES
from benchmarks.update_tables import ROOT, measure, rewrite, table

SIZES = ("small", "large")


def main():
    results = measure("benchmarks/test_operators.py")
    # By operator, type and size: our time, and the fastest peer's.
    times, in_numpy = defaultdict(lambda: [math.inf, math.inf]), set()
    for each in results["benchmarks"]:
        given = each["params"]
        case, side = (given["name"], given["kind"], given["size"]), given["runtime"] != "quantref"
        times[case][side] = min(times[case][side], each["stats"]["median"])
        if each["extra_info"]["is_in_numpy"]:
            in_numpy.add(case)
    ratios = {case: peer / ours for case, (ours, peer) in times.items()}

    def cell(*case):
        return f"{times[case][0] * 1e6:,.1f} ({ratios[case]:.2f})" if case in times else ""

    def summary(label, cases):
        worst, mean = min(cases, key=ratios.get), geometric_mean(map(ratios.get, cases))
        return [label, f"{len(cases):,}", f"{mean:.2f}", f"{ratios[worst]:.2f}", ", ".join(worst)]

    by_type = [summary(kind, [case for case in times if case[1] == kind]) for kind in TYPES]
    columns = [(kind, size) for kind in ("float32", "int8") for size in SIZES]
    rows = [[name, *(cell(name, *column) for column in columns)] for name in CASES]
    tables = [
        table(
            "Each type",
            ["Type", "Cases", "Geometric mean of the ratios", "Least ratio", "Where"],
            [*by_type, summary("**All**", times)],
        ),
        table(
            "float32 and int8",
            ["Operator", *map(", ".join, columns)],
            [row for row in rows if any(row[1:])],
        ),
        table(
            "The cases that run in NumPy",
            ["Case", "Time"],
            [[", ".join(case), cell(*case)] for case in sorted(in_numpy)],
        ),
    ]
    rewrite(ROOT / "docs/operator-speed.md", results, tables)


if __name__ == "__main__":
    main()

"""Run the operator benchmarks, and rewrite the tables of docs/operator-speed.md.

python -m benchmarks.update_operator_table
"""

import math
from collections import defaultdict
from statistics import geometric_mean

from benchmarks.update_tables import ROOT, measure, rewrite, table

SIZES = ("small", "large")


def main():
    results = measure("benchmarks/test_operators.py")
    # By case and size: our time, and the fastest peer's.
    times = defaultdict(lambda: {size: [math.inf, math.inf] for size in SIZES})
    for each in results["benchmarks"]:
        case = each["params"]
        pair, side = times[case["name"], case["dtype"]][case["size"]], case["runtime"] != "quantref"
        pair[side] = min(pair[side], each["stats"]["median"])

    def cells(case):
        pairs = times[case].values() if case in times else ()
        return [f"{ours * 1e6:,.1f} ({peer / ours:.2f})" for ours, peer in pairs] or ["", ""]

    common = ("float32", "int8")
    names = dict.fromkeys(name for name, dtype in times if dtype in common)
    header = ["Operator", *(f"{dtype}, {size}" for dtype in common for size in SIZES)]
    rows = [[name, *(cell for dtype in common for cell in cells((name, dtype)))] for name in names]
    others = [[*case, *cells(case)] for case in times if case[1] not in common]
    ratios = [peer / ours for sizes in times.values() for ours, peer in sizes.values()]
    summary = (
        f"Over these {len(ratios)} cases, the ratio's geometric mean is "
        f"{geometric_mean(ratios):.2f} and its least value is {min(ratios):.2f}.\n"
    )
    tables = [
        summary,
        table("float32 and int8", header, rows),
        table("Other types", ["Operator", "Type", *SIZES], others),
    ]
    rewrite(ROOT / "docs/operator-speed.md", results, tables)


if __name__ == "__main__":
    main()

"""Run the whole-model benchmarks, and rewrite the tables of docs/performance.md.

python -m benchmarks.update_tables
"""

import json
import math
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from quantref._kernels.instruction_sets import selected_instruction_set
from quantref.formats.files import atomic_writer

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/performance.md"
START, END = "<!-- tables: start -->\n", "<!-- tables: end -->\n"

# A title, the suite, our runner, and the sets of peers of which the fastest gives a ratio.
COMPARISONS = [
    ("8-bit TFLite models", "tflite", "quantref", [["XNNPACK"], ["LiteRT reference"]]),
    ("8-bit ONNX models", "qdq", "quantref", [["onnxruntime exact"], ["onnxruntime", "OpenVINO"]]),
    ("Float models", "float", "quantref", [["onnxruntime", "OpenVINO", "XNNPACK"]]),
    ("Tracing every tensor", "trace", "quantref trace", [["LiteRT reference, all tensors"]]),
]


def measure(*files):
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        options = ["-q", "--benchmark-quiet", f"--benchmark-json={results}"]
        subprocess.run([sys.executable, "-m", "pytest", *files, *options], cwd=ROOT, check=True)
        return json.loads(results.read_text())


def of_test(results, name):
    return [each for each in results["benchmarks"] if each["name"].startswith(f"{name}[")]


def table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def milliseconds(seconds):
    return f"{seconds * 1e3:.3g}"


def comparison(results, title, suite, ours, rivals):
    times = defaultdict(lambda: defaultdict(lambda: math.inf))
    for each in of_test(results, "test_run"):
        case = each["params"]
        if case["suite"] == suite:
            best, key = times[case["model"]], (case["runner"], case["threads"])
            best[key] = min(best[key], each["stats"]["median"])
    if not times:
        return ""
    ratios = {
        model: [
            [min(best[peer, n] for peer in peers) / best[ours, n] for n in (1, 2)]
            for peers in rivals
        ]
        for model, best in times.items()
    }
    header, rows = ["Model", "quantref, ms"], []
    for peers in rivals:
        header += [f"{' or '.join(peers)}, ms", "Ratio"]
    for model, best in times.items():
        rows.append([model, " / ".join(milliseconds(best[ours, n]) for n in (1, 2))])
        for peers, pair in zip(rivals, ratios[model], strict=True):
            fastest = (min(best[peer, n] for peer in peers) for n in (1, 2))
            rows[-1].append(" / ".join(map(milliseconds, fastest)))
            rows[-1].append(" / ".join(f"{ratio:.2f}" for ratio in pair))
    rows.append(["**Geometric mean**", ""])
    for pairs in zip(*ratios.values(), strict=True):
        means = (geometric_mean(column) for column in zip(*pairs, strict=True))
        rows[-1] += ["", " / ".join(f"**{mean:.2f}**" for mean in means)]
    return table(title, header, rows)


def scaling(results):
    rates = defaultdict(lambda: {1: 0, 2: 0})
    for each in of_test(results, "test_run_many"):
        best, threads = rates[each["params"]["model"]], each["params"]["threads"]
        best[threads] = max(best[threads], each["extra_info"]["samples"] / each["stats"]["median"])
    rows = [
        [model, f"{r[1]:,.0f} / {r[2]:,.0f}", f"{r[2] / r[1]:.2f}"] for model, r in rates.items()
    ]
    return table("`run_many`", ["Model", "Samples a second", "Two threads over one"], rows)


def startup(results):
    rows = [
        [
            each["group"],
            each["params"]["package"],
            f"{each['extra_info']['import_seconds']:.2f}",
            f"{each['extra_info']['seconds']:.2f}",
            f"{each['extra_info']['peak_mb']:.0f}",
        ]
        for each in of_test(results, "test_first_result")
    ]
    header = ["Model", "Runtime", "Import, s", "Load, prepare and run once, s", "Peak memory, MB"]
    return table("Starting, in a new process", header, rows)


def rewrite(path, results, tables):
    """Replace the tables between a page's two markers."""
    processor = results["machine_info"]["cpu"]
    name = f"{processor['brand_raw']} (family {processor.get('family')})"
    parts = [f"Measured on: {name}, with the `{selected_instruction_set().name}` kernels.\n"]
    page = path.read_text()
    before, after = page[: page.index(START)], page[page.index(END) :]
    with atomic_writer(path) as file:
        file.write((before + START + "\n".join(filter(None, parts + tables)) + after).encode())


def main():
    results = measure("benchmarks/test_models.py", "benchmarks/test_startup.py")
    tables = [comparison(results, *each) for each in COMPARISONS]
    rewrite(PAGE, results, [*tables, scaling(results), startup(results)])


if __name__ == "__main__":
    main()

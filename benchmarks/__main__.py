"""Make the data, run every contender in fresh processes in turn, and print a Markdown table."""

import argparse
import json
import sys
from contextlib import nullcontext
from fnmatch import fnmatch
from pathlib import Path
from statistics import geometric_mean

from benchmarks import data
from benchmarks.object_store import object_store
from benchmarks.runner import common_arguments, lead, run
from benchmarks.stores import STORES
from benchmarks.workloads import HEADLINE, REMOTE, SURVEY

# A remote fit may take this many times the longer of its local time and a plain download.
MOST_TO_THE_LINK = 1.3
HEADER = (
    "| Workload | streampca | Fastest out of core | Fastest in RAM | Lead (target) | "
    "Lead over all | To the limit (target) | Other interfaces (lead) |\n" + "|---" * 8 + "|"
)


def contenders(workload, arguments):
    stored = workload.store not in ("memory", "csr")
    names = ["threads", *(arguments.interfaces if stored and not workload.weighted else [])]
    is_binary_and_dense = workload.store not in ("csr", "h5ad", "csv", "jsonl", "jsonl-vectors")
    covariance = is_binary_and_dense and workload.rows > max(workload.width, 5000)
    if STORES[workload.store].is_remote:
        names += ["download", "local"]
    elif workload.operation == "fit" and covariance:
        names.append("limit")
    peers = workload.out_of_core + workload.in_ram if arguments.peers else ()
    return dict.fromkeys(names, sys.executable) | dict.fromkeys(peers, arguments.peers)


def race(workload, arguments):
    """The best of several interleaved runs of each contender."""
    references, best = {workload: data.make(workload, arguments.data)}, {}
    everyone = contenders(workload, arguments)
    for _ in range(arguments.runs):
        for name, python in everyone.items():
            alike = [found["seconds"] for n, found in best.items() if everyone[n] == python]
            if (
                name in best
                and python == arguments.peers
                and best[name]["seconds"] > 2.5 * min(alike)
            ):
                continue  # a second run could not make it the fastest peer
            for found in run(python, name, references, arguments.data).values():
                best[name] = min(best.get(name, found), found, key=lambda f: f["seconds"])
    peers = [name for name in best if everyone[name] == arguments.peers]
    if peers and "cli" in best and STORES[workload.store].is_path:
        script = f"{min(peers, key=lambda name: best[name]['seconds'])} script"
        for found in run(arguments.peers, script, references, arguments.data).values():
            best["script"] = found
    return best


def cell(runs, names):
    ran = [name for name in names if name in runs]
    if not ran:
        return ""
    name = min(ran, key=lambda name: runs[name]["seconds"])
    found = runs[name]
    error = "" if found["error"] is None else f", error {found['error']:.0e}"
    label = "" if name == "threads" else f"{name} "
    return f"{label}{found['seconds']:.3g} s, {found['memory'] / 1e6:.0f} MB{error}"


def to_the_limit(runs):
    """Our time over the machine's limit, or over the longer of a download and the local fit."""
    limits = {n: runs[n]["seconds"] for n in ("limit", "download", "local") if n in runs}
    if not limits:
        return ""
    ratio = f"{runs['threads']['seconds'] / max(limits.values()):.2f}×"
    if "limit" in limits:
        return ratio
    times = ", ".join(f"{name} {seconds:.3g} s" for name, seconds in limits.items())
    return f"{ratio} ({MOST_TO_THE_LINK}×; {times})"


def other_interfaces(runs, overall):
    """Each one's time and lead. The command line is set against the peer's whole script."""
    against = {
        "cluster": overall and overall * runs["threads"]["seconds"],
        "cli": runs.get("script", {}).get("seconds"),
    }
    cells = []
    for name, peer in against.items():
        if name in runs:
            seconds = runs[name]["seconds"]
            cells.append(f"{name} {seconds:.3g} s" + (f" ({peer / seconds:.2f}×)" if peer else ""))
    return ", ".join(cells)


def row(workload, runs):
    everyone = workload.out_of_core + workload.in_ram
    aimed = lead(runs, everyone if workload.target_over == "all" else workload.out_of_core)
    overall = lead(runs, everyone)
    cells = [
        workload.name,
        *(cell(runs, names) for names in (["threads"], workload.out_of_core, workload.in_ram)),
        (f"{aimed:.2f}×" if aimed else "") + (f" ({workload.target}×)" if workload.target else ""),
        f"{overall:.2f}×" if overall else "",
        to_the_limit(runs),
        other_interfaces(runs, overall),
    ]
    return f"| {' | '.join(cells)} |", overall


def draw(workloads, results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 0.3 * len(workloads) + 0.8), layout="constrained")
    ax, leads = (
        figure.subplots(),
        [lead(results[w.name], w.out_of_core + w.in_ram) for w in workloads],
    )
    ax.bar_label(ax.barh([w.name for w in workloads], leads, color="#2b6cb0"), fmt=" %.1f×")
    ax.axvline(1, color="#c2410c", linewidth=1)
    ax.set(xlabel="times as fast as the fastest peer, in RAM or not", xlim=(0, 1.12 * max(leads)))
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110, metadata={"Software": None})


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("only", nargs="*", help="names or globs of workloads")
    parser.add_argument("--survey", action="store_true", help="the untuned shapes instead")
    parser.add_argument("--remote", action="store_true", help="those in object storage instead")
    parser.add_argument("--interfaces", nargs="*", default=[], choices=["cluster", "cli"])
    parser.add_argument("--runs", type=int, default=2)
    parser.add_argument("--json", metavar="FILE", help="also write every contender's figures")
    parser.add_argument("--chart", metavar="FILE", help="also draw the leads")
    arguments = common_arguments(parser)
    chosen = SURVEY if arguments.survey else REMOTE if arguments.remote else HEADLINE
    if arguments.only:
        chosen = [
            w for w in HEADLINE + REMOTE + SURVEY if any(fnmatch(w.name, p) for p in arguments.only)
        ]
    print(HEADER)
    leads, results = [], {}
    remote = any(STORES[workload.store].is_remote for workload in chosen)
    with object_store(slow_link=True) if remote else nullcontext():
        for workload in chosen:
            results[workload.name] = runs = race(workload, arguments)
            line, overall = row(workload, runs)
            leads += [overall] if overall else []
            print(line, flush=True)
    if leads:
        print(f"\nGeometric mean of the lead over the fastest peer: {geometric_mean(leads):.2f}×")
    if arguments.chart:
        draw(chosen, results, arguments.chart)
    if arguments.json:
        Path(arguments.json).write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()

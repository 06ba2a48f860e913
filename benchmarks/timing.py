"""Jobs, how they are timed, and the table that compares them."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Row:
    """`ours` beside peers that do the same work. A goal is (peer, least ratio), and "best" is the fastest library."""

    name: str
    count: int
    ours: Callable
    peers: dict = field(default_factory=dict)
    goals: tuple = ()


# Yardsticks, which are not rivals.
REFERENCES = (
    "L",
    "L2x32",
    "aligned",
    "normal",
    "empty call",
    "copy",
    "one thread",
    "a tenth the size",
    "top-p alone",
    "fill",
    "scale",
    "graph",
    "operators",
    "price",
    "float32",
)


def repeated(job, times=1000):
    def run():
        for _ in range(times):
            job()

    return run


def best_times(jobs, seconds):
    """The least time of each job. They take turns, so that a slow spell of the machine falls on all alike."""
    best = dict.fromkeys(jobs, math.inf)
    for _ in range(3):
        for name, job in jobs.items():
            job()
            deadline, runs = time.perf_counter() + seconds / 3, 0
            while runs < 2 or time.perf_counter() < deadline:
                start = time.perf_counter()
                job()
                best[name], runs = min(best[name], time.perf_counter() - start), runs + 1
    return best


def measure(row, seconds):
    times = best_times({"ours": row.ours, **row.peers}, seconds)
    return judged(row.name, {name: row.count / time for name, time in times.items()}, row.goals)


def judged(name, rates, goals):
    """A result: elements a second, and for each goal whose peer is installed, the ratio reached."""
    libraries = [rate for peer, rate in rates.items() if peer != "ours" and peer not in REFERENCES]
    bases = {**rates, "best": max(libraries, default=None)}
    reached = [(peer, rates["ours"] / bases[peer], least) for peer, least in goals if bases.get(peer)]
    return {"name": name, "rates": rates, "goals": reached}


HEADER = "| job | ours, M/s | others, M/s | ratio (goal) |\n|---|---:|---|---|"


def _millions(rate):
    return f"{rate / 1e6:,.0f}" if rate >= 2e7 else f"{rate / 1e6:.3g}"


def line(result):
    others = ", ".join(f"{name} {_millions(rate)}" for name, rate in result["rates"].items() if name != "ours")
    goals = "; ".join(
        f"{ratio:.2f} × {peer}" + f" ({least:g})" * bool(least) + " **short**" * bool(ratio < least)
        for peer, ratio, least in result["goals"]
    )
    return f"| {result['name']} | {_millions(result['rates']['ours'])} | {others} | {goals} |"

"""Time jaxqr beside its peers: `python scripts/benchmarks [SECTION ...] [--docs]`. Needs Linux and R.

Each case runs in a process of its own, held to one core. The table alone gets two.
"""

import argparse
import dataclasses
import json
import os
import resource
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from cases import Case, all_cases

IN_R = "quantreg", "MCMCquantreg", "SSVSquantreg", "conquer"


def measure(case):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: 2 if (case.work, case.tool) == ("table", "jaxqr") else 1])
    warnings.simplefilter("ignore")
    import peers
    import ten_models

    if case.work == "first":
        found = peers.first(case)
    elif case.section == "ten":
        found = ten_models.timed_in_new_processes(case)
    elif case.tool == "jaxqr":
        import ours

        found = getattr(ours, case.work)(case)
    else:
        found = getattr(peers, case.tool, peers.in_r)(case)
    own, children = (resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    apart = case.section in ("first", "table", "ten") or case.work == "command" or case.tool in IN_R
    return found | {"memory": (children if apart else own) / 1024}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(dict.fromkeys(case.section for case in all_cases())))
    parser.add_argument("--seed", type=int, default=2027, help="for the data")
    parser.add_argument("--docs", action="store_true", help="write the figures into docs/benchmarks.md")
    parser.add_argument("--case", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.case:
        print(json.dumps(measure(Case(**json.loads(arguments.case)))))
        return

    import pandas as pd
    import report

    rows = []
    for case in all_cases():
        if case.section in (arguments.sections or [case.section]):
            fields = dataclasses.asdict(case) | {"seed": arguments.seed}
            command = [sys.executable, Path(__file__).parent, "--case", json.dumps(fields)]
            with tempfile.TemporaryDirectory() as empty:  # or a first call would find its programs compiled
                environment = os.environ | {"JAXQR_CACHE": empty}
                found = json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)
            print(*fields.values(), {name: round(value, 4) for name, value in found.items()}, file=sys.stderr)
            rows.append(dict.fromkeys(["cold", "warm", "sweeps", "bulk", "tail"], float("nan")) | fields | found)
    rows = pd.DataFrame(rows)
    for section, part in rows.groupby("section", sort=False):
        print(f"\n{section}\n{report.table(part)}")
    if arguments.docs:
        report.update(rows)


main()

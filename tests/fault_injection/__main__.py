"""Runs rounds of the campaign, checks the history and prints the figures."""

import shutil
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections import Counter
from pathlib import Path
from statistics import median

from fault_injection.campaign import Campaign
from fault_injection.checkers import list_violations
from support.checks import get_state

WINDOW_SECONDS = 5


def main():
    parser = ArgumentParser(prog="make campaign", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("ROUNDS must be at least 1")
    directory, start_time = Path(tempfile.mkdtemp(prefix="campaign-")), time.monotonic()
    print(f"Seed {args.seed}. On a failure, the logs and workspaces stay in {directory}.", flush=True)
    with Campaign(directory, args.seed, WINDOW_SECONDS) as campaign:
        for number in range(1, args.rounds + 1):
            campaign.run_round()
            print(f"Round {number} of {args.rounds}: {time.monotonic() - start_time:.0f} s", flush=True)
        campaign.finish()
    print_report(campaign)
    violations = list_violations(campaign.history)
    print(
        f"\nViolations: {len(violations)}",
        *(f"  {violation}: {location}" for violation, location in violations[:50]),
        sep="\n",
    )
    if not violations:
        shutil.rmtree(directory)
    return bool(violations)


def print_report(campaign):
    history = campaign.history
    print("\nKills:   ", format_counts(campaign.killed_targets))
    print(
        "Actions: ",
        format_counts(f"{get_state(action)} {action.reason}".strip() for action in history.record),
    )
    print("Races:   ", format_counts(f"won by {decision.reviewer}" for decision in history.decisions))
    print(
        "Events:  ",
        f"{min(map(len, history.streams.values())):,} for each of {len(history.streams)} monitors",
    )
    print(
        "Exported:", f"{len(campaign.collector.spans):,} spans, {len(campaign.collector.logs):,} log records"
    )
    print(f"\nActions a second, in windows of {WINDOW_SECONDS} s: median (minimum to maximum)")
    print(f"{'':22}{'just before':24}during")
    for outage, pairs in sorted(campaign.rates.items()):
        baseline, during = (
            f"{median(rates):.0f} ({min(rates):.0f} to {max(rates):.0f})"
            for rates in zip(*pairs, strict=True)
        )
        print(f"{outage:22}{baseline:24}{during}")


def format_counts(items):
    return ", ".join(f"{count:,} {item}" for item, count in Counter(items).most_common())


sys.exit(main())

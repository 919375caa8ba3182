"""Plays scenarios from KAI-Scheduler's tests: `python -m benchmarks.kai FOLDER`.

The folder has `scenarios.jsonl`. Exits 1 if fewer than 95 of them end as they do in KAI.
"""

import argparse
import json
import sys
from pathlib import Path

from benchmarks.kai.player import RestlessError, differences, play

LEAST_AGREEING = 95


def report(scenarios):
    """Prints each disagreement, and returns how many agree."""
    agreeing = 0
    for scenario in scenarios:
        try:
            lines = differences(scenario, play(scenario))
        except RestlessError as error:
            lines = [str(error)]
        except Exception as error:
            error.add_note(f"in the scenario {scenario.get('id')}")
            raise
        if lines:
            print(scenario["id"], *lines, sep="\n  ")
        agreeing += not lines
    return agreeing


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    path = parser.parse_args(argv).folder / "scenarios.jsonl"
    if not path.is_file():
        parser.error(f"there is no file {path}")
    scenarios = []
    for number, line in enumerate(path.read_text().splitlines(), 1):
        try:
            scenarios.append(json.loads(line))
        except json.JSONDecodeError as error:
            parser.error(f"{path}:{number}: this line is not JSON: {error.msg}")
    agreeing = report(scenarios)
    print(f"{agreeing} of {len(scenarios)} agree, and at least {LEAST_AGREEING} must.")
    return agreeing < LEAST_AGREEING


if __name__ == "__main__":
    sys.exit(main())

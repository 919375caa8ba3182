"""A replay as JSON, with a line for each job, so that millions need not be held as one text."""

import json

from policysched._api import ReplayResult, job_json


def print_document(result: ReplayResult) -> None:
    print('{"runs": [')
    for index, run in enumerate(result.runs):
        head = json.dumps(run._figures_as_json(), indent=2).removesuffix("\n}")
        print("," * bool(index), head, ',\n  "jobs": [', sep="", end="")
        for position, job in enumerate(run.jobs):
            print("," * bool(position), "\n    ", json.dumps(job_json(job)), sep="", end="")
        print("\n  ]\n}")
    rest = result._comparison_as_json()
    print("],", json.dumps(rest, indent=2)[1:], sep="") if rest else print("]}")

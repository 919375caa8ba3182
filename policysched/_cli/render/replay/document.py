"""A replay as JSON, with a line for each job, so that millions need not be held as one text."""

import json

from policysched._api import ReplayResult
from policysched._output.replay import ReplayOutput, Run, jobs_of


def print_document(result: ReplayResult) -> None:
    print('{"runs": [')
    for index, run in enumerate(result.runs):
        head = json.dumps(Run.of(run.policy, run._summary, jobs=[]).to_dict(), indent=2)
        print("," * bool(index), head.removesuffix("]\n}"), sep="", end="")
        for position, job in enumerate(jobs_of(run._summary)):
            print("," * bool(position), "\n    ", json.dumps(job.to_dict()), sep="", end="")
        print("\n  ]\n}")
    rest = ReplayOutput.of([], result._comparison, result._findings).to_dict()
    del rest["runs"]
    print("]," + json.dumps(rest, indent=2).removeprefix("{") if rest else "]}")

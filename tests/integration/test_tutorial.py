"""Follows docs/tutorial.md to the letter, on the sandbox's nodes and policy."""

import os
import re
import subprocess
import sys
from pathlib import Path

from scripts.sandbox import NODES
from tests.support.binaries import ROOT
from tests.support.scheduler import Scheduler

TUTORIAL = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
BLOCK = re.compile(r"(?:`([\w.]+)`:\n\n)?^```(\w*)\n(.*?)^```", re.M | re.S)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.M)
WITH_FINDINGS = ("error[", "would now be refused")


def shown_as_pattern(output):
    pieces = re.split(r"(^\.\.\.\n|\.\.\.)", output, flags=re.M)
    wildcards = {"...\n": r"(?:.*\n)*", "...": ".*"}
    return "".join(wildcards.get(piece) or re.escape(piece) for piece in pieces)


def test_every_step_of_the_tutorial_prints_what_it_shows(cluster, tmp_path):
    cluster.api.create_all(NODES)
    cluster.kubectl("apply", "--kustomize", ROOT / "policies")
    Scheduler(cluster).wait_until_ready()
    programs = [Path(sys.executable).parent, cluster.binaries, os.environ["PATH"]]
    environment = os.environ | {
        "KUBECONFIG": str(cluster.kubeconfig),
        "KUBECACHEDIR": str(tmp_path / ".cache"),
        "PATH": os.pathsep.join(map(str, programs)),
    }
    subcommands = []
    for file_name, language, text in BLOCK.findall(TUTORIAL):
        if language != "console":
            assert file_name, f"the tutorial does not say which file this goes in:\n{text}"
            (tmp_path / file_name).write_text(text, encoding="utf-8")
            continue
        for command, shown in COMMAND.findall(text):
            ran = subprocess.run(
                ["bash", "-o", "pipefail", "-c", command],
                cwd=tmp_path,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                check=False,
            )
            assert re.fullmatch(shown_as_pattern(shown), ran.stdout), f"$ {command}\n{ran.stdout}"
            assert ran.returncode == any(sign in shown for sign in WITH_FINDINGS), command
            subcommands += re.findall(r"(?:^|\| )policysched (\w+)", command)
    steps = ["validate", "test", "diff", "configmap", "status", "explain"]
    assert list(dict.fromkeys(subcommands)) == steps

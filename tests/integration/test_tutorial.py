"""Follows docs/tutorial.md to the letter, on the sandbox's nodes and kubelets."""

import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from scripts.sandbox import play_kubelets, populate
from tests.support.binaries import ROOT
from tests.support.scheduler import Scheduler

TUTORIAL = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
BLOCK = re.compile(r"(?:`([\w.]+)`:\n\n)?^```(\w*)\n(.*?)^```", re.M | re.S)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.M)


def shown_as_pattern(output):
    pieces = re.split(r"(^\.\.\.\n|\.\.\.)", output, flags=re.M)
    wildcards = {"...\n": r"(?:.*\n)*", "...": ".*"}
    return "".join(wildcards.get(piece) or re.escape(piece) for piece in pieces)


@pytest.fixture
def scheduler(cluster):
    populate(cluster)
    cluster.start_controllers(["job", "garbagecollector"])
    over = threading.Event()

    def keep_playing():
        while not over.wait(0.25):
            play_kubelets(cluster.api)

    with ThreadPoolExecutor() as pool:
        playing = pool.submit(keep_playing)
        yield Scheduler(cluster)
        over.set()
        playing.result()


def test_every_step_of_the_tutorial_prints_what_it_shows(cluster, scheduler, tmp_path):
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
            if "kubectl" in command:  # the offline steps run while the scheduler starts
                scheduler.wait_until_ready()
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
            assert ran.returncode == 0, command
            subcommands += re.findall(r"(?:^|\| )policysched (\w+)", command)
    steps = ["test", "configmap", "status", "queues", "explain"]
    assert list(dict.fromkeys(subcommands)) == steps

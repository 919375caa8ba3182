"""`make kind-load`, with stand-ins for kind and the container engines."""

import os
import subprocess

import pytest

from policysched import __version__
from tests.support.binaries import ROOT

# The archive holds the image's full name. Podman completes a short one with localhost/.
ENGINE = """#!/bin/sh -e
case $1 in
build)
    for word; do case $word in --tag=*) name=${word#--tag=};; esac; done
    case $name in */*) ;; *) name=PREFIX/$name;; esac
    echo "$name" > "$0.image";;
save) cat "$0.image"; exit "${SAVE_STATUS:-0}";;
*) exit 1;;
esac
"""
KIND = """#!/bin/sh -e
[ "$1 $2" = "load image-archive" ]
echo "${KIND_EXPERIMENTAL_PROVIDER:-any} $3 $(cat "$4")"
"""
PROGRAMS = {
    "docker": ENGINE.replace("PREFIX", "docker.io/library"),
    "podman": ENGINE.replace("PREFIX", "localhost"),
    "kind": KIND,
}


@pytest.fixture
def kind_load(tmp_path):
    for name, text in PROGRAMS.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    temporary = tmp_path / "temporary files"
    temporary.mkdir()

    def run(engine, **env):
        env |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "TMPDIR": str(temporary)}
        command = ["make", "-s", "kind-load", f"CONTAINER_ENGINE={engine}", "KIND_CLUSTER=dev"]
        result = subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True)
        assert list(temporary.iterdir()) == []
        return result.returncode, result.stdout

    return run


@pytest.mark.parametrize(
    ("engine", "env", "provider"),
    [
        ("docker", {}, "any"),
        ("podman", {}, "podman"),
        ("podman", {"KIND_EXPERIMENTAL_PROVIDER": "docker"}, "docker"),
    ],
)
def test_the_image_is_loaded_under_the_name_that_the_kubelet_seeks(
    kind_load, engine, env, provider
):
    image = f"docker.io/library/policysched:{__version__}"
    assert kind_load(engine, **env) == (0, f"{provider} --name=dev {image}\n")


def test_nothing_is_loaded_if_saving_fails(kind_load):
    assert kind_load("podman", SAVE_STATUS="1") == (2, "")

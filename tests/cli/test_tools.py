"""Shell completion, the pre-commit hooks and the editor grammar."""

import json
import os
import re
import subprocess
import sysconfig

import pytest
import yaml

from policysched._language.check.loops import LOOPS
from policysched._language.check.types import FUNCTIONS
from policysched._language.fields import FIELDS, RESOURCES, ROOTS
from policysched._language.syntax.errors import SETTING_WORDS, SOFT_RULE_WORDS
from policysched._language.syntax.grammar import grammar
from policysched._language.values import BYTE_UNITS, DURATION_UNITS, NUMBER_UNITS
from tests.support.offline import ROOT, run_command

EXTENSION = ROOT / "editors/vscode"
HOOKS = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())


def test_bash_completes_commands_options_and_choices_without_the_heavy_imports():
    script = """
        eval "$(policysched --show-completion)"
        complete -p policysched
        complete_line() {
            COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
            PYTHONPROFILEIMPORTTIME=1 _policysched_completion policysched
            echo "${COMPREPLY[*]}"
        }
        complete_line policysched im
        complete_line policysched fmt --ch
        complete_line policysched validate --format gi
    """
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    result = subprocess.run(
        ["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    registered, *answers = result.stdout.splitlines()
    assert "-o default" in registered  # file names, where there is nothing else to offer
    assert answers == ["import", "--check", "github"]
    imported = set(re.findall(r"\| +(\w+)$", result.stderr, re.MULTILINE))
    assert "typer" in imported
    assert not imported & {"numpy", "lark", "aiohttp", "kubernetes", "jsonschema"}


@pytest.mark.parametrize("hook", HOOKS, ids=lambda hook: hook["id"])
def test_each_pre_commit_hook_passes_on_the_shipped_bundle(hook):
    changed = "policies/memory.pol"
    assert re.search(hook["files"], changed)
    program, *command = hook["entry"].split()
    names = ["--check", changed] if hook.get("pass_filenames", True) else []
    result = run_command(*command, *hook.get("args", []), *names)
    assert (program, result.returncode) == ("policysched", 0), result.stderr


def highlighted(rule):
    manifest = json.loads((EXTENSION / "package.json").read_text())
    [entry] = manifest["contributes"]["grammars"]
    textmate = json.loads((EXTENSION / entry["path"]).read_text())
    assert {"include": f"#{rule}"} in textmate["patterns"]
    [words] = re.findall(r"\(\?:([A-Za-z|]+)\)", textmate["repository"][rule]["match"])
    return set(words.split("|"))


def test_the_editor_grammar_knows_exactly_the_words_of_the_language():
    keywords = {each.pattern.value for each in grammar().terminals if each.pattern.value.isalpha()}
    assert highlighted("keyword") | highlighted("word-operator") == {*keywords, "export"}
    assert highlighted("contextual") == {"reclaim", *SOFT_RULE_WORDS, *SETTING_WORDS} - keywords
    assert highlighted("function") == {*FUNCTIONS, *LOOPS, "domain"}
    assert highlighted("root") == set(ROOTS)
    fields = {part for name in FIELDS for part in name.split(".")[1:]}
    assert highlighted("field") == fields | set(RESOURCES)
    assert highlighted("number") == {*NUMBER_UNITS, *BYTE_UNITS, *DURATION_UNITS} - {""}

"""`-f a b` in the commands that have arguments of their own."""

import pytest
import typer

from policysched._cli.app import app
from tests.support.objects import configmap, node
from tests.support.offline import as_text


@pytest.mark.parametrize(
    ("line", "files", "arguments"),
    [
        ("explain web -f a.yaml b.yaml", "a.yaml b.yaml", "web"),
        ("explain -f a.yaml b.yaml - web db", "a.yaml b.yaml -", "web db"),
        ("explain -f a.yaml jobs/ ./jobs jobs", "a.yaml jobs/ ./jobs", "jobs"),
        ("explain --filename=a.yaml b.yaml -n x default/web", "a.yaml b.yaml", "default/web"),
        ("explain -f a.yaml -- b.yaml", "a.yaml", "b.yaml"),
        ("diff old new -f a.yaml jobs", "a.yaml jobs", "old new"),
        ("diff -f a.yaml b.yaml map.yaml new", "a.yaml b.yaml", "map.yaml new"),
        ("diff -f a.yaml old --format json new", "a.yaml", "old new"),
        ("validate rules --strict -f a.yaml b.yaml jobs", "a.yaml b.yaml jobs", "rules"),
        ("validate -f a.yaml map.yaml rules", "a.yaml", "map.yaml rules"),
        ("validate -f a.yaml rules/ rules/a.pol -", "a.yaml", "rules/ rules/a.pol -"),
    ],
)
def test_words_go_to_the_flag_or_to_the_command(tmp_path, monkeypatch, line, files, arguments):
    monkeypatch.chdir(tmp_path)
    texts = dict.fromkeys(["a.yaml", "b.yaml", "jobs/a.yaml"], as_text(node("n")))
    texts |= {"map.yaml": as_text(configmap({"b.pol": ""})), "rules/a.pol": ""}
    for name, text in (texts | {"rules/a.test.yaml": ""}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    name, *words = line.split()
    given = typer.main.get_command(app).commands[name].make_context(name, words).params
    own = given.get("names") or given.get("paths") or (given["old"], given["new"])
    assert (list(given["files"]), list(own)) == (files.split(), arguments.split())

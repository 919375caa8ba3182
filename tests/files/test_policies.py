import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from policysched._files import InputError, Source, read_objects, read_policies
from policysched._files.configmap import configmap_data, format_configmap
from tests.support.objects import configmap, namespace


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def put(tmp_path):
    def write(name, text=""):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    return write


def test_a_folder_gives_its_own_visible_policy_files(put):
    for name in ("b.pol", "a.pol", "a.test.yaml", ".#a.pol", "examples/c.pol", "d.pol/e.pol"):
        put(f"p/{name}", name)
    assert read_policies(["p"]) == {"p/a.pol": "a.pol", "p/b.pol": "b.pol"}


def test_a_mounted_configmap_is_read_through_its_data_link(put, tmp_path):
    put("p/..2025_01_31/a.pol", "new")
    (tmp_path / "p/..data").symlink_to("..2025_01_31")
    (tmp_path / "p/a.pol").symlink_to("..data/a.pol")
    (tmp_path / "p/just-removed.pol").symlink_to("..data/just-removed.pol")
    assert read_policies(["p"]) == {"p/a.pol": "new"}


@pytest.mark.parametrize("name", ["cm.yaml", "cm.json", "cm"])
@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_a_configmap_gives_its_policy_keys(put, name, dump):
    items = [namespace("policysched"), configmap({"a.pol": "text", "status": "fine"})]
    put(name, dump({"apiVersion": "v1", "kind": "List", "items": items}))
    assert read_policies([name]) == {f"{name}/a.pol": "text"}


def test_a_file_named_twice_counts_once(put):
    put("p/a.pol", "text")
    assert read_policies(["p", "./p/a.pol"]) == {"p/a.pol": "text"}


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["one", "two"], r"two/a.pol: the bundle already has a file named a.pol \(one/a.pol\)"),
        (["outer"], "outer: this folder has no .pol file"),
        (["absent.pol"], "absent.pol: cannot read it: No such file"),
        (["x" * 300], "cannot read it"),
        (["other.yaml"], "other.yaml: found no ConfigMap"),
        (["twice.yaml"], "a bundle is one ConfigMap"),
    ],
)
def test_a_path_that_is_no_bundle_is_refused(put, paths, message):
    for name in ("one/a.pol", "two/a.pol", "outer/inner/a.pol"):
        put(name)
    put("other.yaml", yaml.safe_dump(configmap({"a.txt": ""})))
    put("twice.yaml", yaml.safe_dump_all([configmap({"a.pol": ""}), configmap({"b.pol": ""})]))
    with pytest.raises(InputError, match=message):
        read_policies(paths)


@given(st.text(" \t\n#a:-é\r\x85\u2028\x1b\ufeff") | st.text(st.characters(codec="utf-8")))
def test_any_text_survives_the_configmap(text):
    (document,) = read_objects(Source("f", format_configmap({"a.pol": text}, "123", "true")))
    assert document.value == configmap({"a.pol": text}, "true", "123")


def test_tabs_and_trailing_spaces_still_give_a_block_scalar():
    manifest = format_configmap({"a.pol": "policy a { \n\tscore 1\n}\n"}, "ns", "name")
    assert manifest.endswith("  a.pol: |\n    policy a { \n    \tscore 1\n    }\n")


def test_a_configmap_holds_one_mebibyte_and_no_more():
    assert list(configmap_data({"p/a.pol": "é" * 2**19})) == ["a.pol"]
    with pytest.raises(InputError, match="1,048,577 bytes"):
        configmap_data({"a.pol": "é" * 2**19, "b.pol": "#"})


@pytest.mark.parametrize("name", ["my rules.pol", "é.pol", "..a.pol", "rules.txt"])
def test_a_name_that_is_no_usable_key_is_refused(name):
    with pytest.raises(InputError, match="rename it"):
        configmap_data({name: ""})

import json
import tracemalloc

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from policysched._files import InputError, Source, read_objects, read_source
from policysched._files.documents.objects import read_documents

A = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}
B = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "b"}}
BARE = [{"metadata": {"name": "a"}}, {"metadata": {"name": "b"}}]


def objects(text):
    return list(read_objects(Source("f", text)))


def value(text, text_keys=()):
    (document,) = read_documents(Source("f", text), text_keys)
    return document.value


@pytest.mark.parametrize(
    "encoding",
    ["utf-8", "utf-8-sig", *(f"utf-{n}{e}" for n in (16, 32) for e in ("", "-be", "-le"))],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "f").write_bytes(f"# café{newline}a: 1{newline}".encode(encoding))
    assert read_source(str(tmp_path / "f")).text == "# café\na: 1\n"


def test_another_encoding_is_refused_with_its_line(tmp_path):
    (tmp_path / "f").write_bytes("a: 1\n# café\n".encode("cp1252"))
    with pytest.raises(InputError, match="f:2: this is not UTF-8"):
        read_source(str(tmp_path / "f"))


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
@pytest.mark.parametrize(
    "content",
    [
        {"apiVersion": "v1", "items": [A, B], "kind": "List"},
        {"apiVersion": "v1", "items": BARE, "kind": "PodList"},
        {"apiVersion": "v1", "items": [BARE[0], B], "kind": "PodList"},
        {"items": [{"apiVersion": "v1", "kind": "PodList", "items": BARE}], "kind": "List"},
        [A, B],
    ],
)
def test_lists_are_unwrapped_in_order(dump, content):
    assert [each.value for each in objects(dump(content))] == [A, B]


@pytest.mark.parametrize(
    "text",
    [
        f"---\n# nothing\n---\n{yaml.safe_dump(A)}---\n---\n{yaml.safe_dump(B)}...\n",
        json.dumps(A) + json.dumps(B),
        f"{json.dumps(A)}\n---\n{json.dumps(B)}\n",
    ],
)
def test_several_and_empty_documents_are_read(text):
    assert [each.value for each in objects(text)] == [A, B]


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_a_list_is_never_in_memory_as_a_whole(dump):
    text = dump({"items": [A | {"spec": [{"n": n} for n in range(50)]} for _ in range(100)]})
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_objects(Source("f", text))) == 100
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 200_000  # bytes; the whole list takes over 900,000


def test_a_yaml_item_is_given_before_the_rest_of_its_list_is_parsed():
    reader = read_objects(Source("f", yaml.safe_dump({"items": [A, B]})[:-8] + '"'))
    assert next(reader).value == A
    with pytest.raises(InputError):
        list(reader)


@pytest.mark.parametrize("dump", [lambda each: json.dumps(each, indent=4), yaml.safe_dump])
def test_a_field_is_found_on_its_line(dump):
    second = B | {"spec": {"containers": [{"name": "x"}, {"image": "here", "name": "y"}]}}
    text = dump({"items": [A, second], "kind": "List"})
    line = next(n for n, each in enumerate(text.splitlines(), 1) if "here" in each)
    assert objects(text)[1].place(["spec", "containers", 1, "image"]) == f"f:{line}"


def test_scalars_under_text_keys_stay_as_written():
    text = "labels: {a: 1.10, b: yes, c: 010, d: 1e3}\nn: 010\nok: yes\nat: 2025-01-31"
    assert value(text, ["labels"]) == {
        "labels": {"a": "1.10", "b": "yes", "c": "010", "d": "1e3"},
        "n": 8,
        "ok": True,
        "at": "2025-01-31",
    }


def test_merged_keys_give_way_to_written_ones():
    assert value("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}")["b"] == {"x": 1, "y": 3}


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40)
)
ALIAS_TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(500))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kind: Pod\nspec: {}\nkind: Node", 'f:3: the key "kind" appears twice'),
        ('{"kind": "Pod", "spec": {"a": 1, "a": 2}}', 'the key "a" appears twice'),
        ('{"kind": "Pod",\n"kind": "Node"}', 'f:2:9: invalid JSON: the key "kind" appears twice'),
        ("kind: Pod\nspec:\n\ta: 1", "f:3: invalid YAML.*line 3 has a tab"),
        ('{"kind": \u201cPod\u201d}', "f:1:10: invalid JSON: .*has a left double quotation mark"),
        ('{"kind": "Pod", "items": [', "invalid JSON"),
        ('{"items": [{}\n {}]}', "f:2:2: invalid JSON: Expecting ',' delimiter"),
        ('{"items": [{},\n]}', "f:2:1: invalid JSON: remove the comma"),
        ('{"kind": "Pod",\n}', "f:2:1: invalid JSON: remove the comma"),
        ('{"kind"\n "Pod"}', "f:2:2: invalid JSON: Expecting ':' delimiter"),
        ('{"kind": "Pod",\n 1: 2}', "f:2:2: invalid JSON: Expecting property name"),
        ('{"kind": "\\ud800"}', "half of a"),
        ("kind: Pod\na: \x01", "f:2: invalid YAML: control characters"),
        ("kind: Pod\nname: {{ .Values.name }}", "f:2: .*unrendered template"),
        ("kind: Pod\na: &a [*a]", "f:2: the alias"),
        ("kind: Pod\na: !!int many", 'f:2: "many" is no int'),
        ("```yaml\nkind: Pod\n```", "f:1: .*cannot start any token, at '```yaml'"),
        ("apiVersion:\u00a0v1\nkind:\u00a0Pod", "f:1: .*line 1 has a no-break space"),
        ('// a pod\n{"kind":"Pod"}', "f:1: expected a Kubernetes object.*at '// a pod'"),
        ("NAME READY\nweb 1/1", "f:1: expected a Kubernetes object"),
        ("metadata: {name: a}", 'f:1: this object has no "kind"'),
        ("kind: List\nitems:\n- metadata: {name: a}", 'f:3: this object has no "kind"'),
        pytest.param(ALIAS_BOMB, "aliases expand to more than 2,000,000", id="alias bomb"),
        pytest.param(ALIAS_TOWER, "more than 100 levels", id="alias tower"),
        pytest.param("a: " + "[" * 200 + "]" * 200, "more than 100 levels", id="deep YAML"),
        pytest.param("a: " + "[" * 100_000, "f:1: .*nest", id="very deep YAML"),
        pytest.param('{"a":' * 100_000, "more than 100 levels", id="very deep JSON"),
        pytest.param('{"a":' * 200 + "1" + "}" * 200, "more than 100 levels", id="deep JSON"),
    ],
)
def test_a_wrong_file_is_refused_with_cause_and_place(text, message):
    with pytest.raises(InputError, match=message):
        objects(text)


TEXTS = st.text(st.characters(codec="utf-8"), max_size=8).filter(lambda text: text != "<<")
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=10,
)


@given(VALUES)
def test_whatever_a_library_writes_is_read_back(content):
    manifest = {"kind": "Thing", "spec": content}
    for text in (json.dumps(manifest), yaml.safe_dump(manifest)):
        assert [each.value for each in objects(text)] == [manifest]

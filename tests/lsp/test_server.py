import json
import subprocess
import sys

import pytest
from lsprotocol import types
from pygls.exceptions import JsonRpcException

from policysched._language.fields import members
from tests.support.editor import Editor

SHARED = """\
# The pod's team.
# 🚀 Or "shared".
export let team(p) = p.namespaceLabels["team"] ?? "shared"
export let spare = 4Gi  # left free on each node
export let above(n) = node.free.memory > n
"""
SITE = """\
# The newest nodes.
pool fast-1 when node.labels["example.com/pool"] == "fast"
pool "slow.2" when true
queue ml-dept { limit gpu 8 }  # a department
queue "*" {}
"""
USER = 'policy u { filter team(pod) == "a" and above(spare) }\n'


def node(name, pool):
    labels = {"example.com/pool": pool, "zone": "z"}
    status = {"allocatable": {"cpu": "4", "memory": "8Gi", "pods": "9"}}
    metadata = {"name": name, "labels": labels}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("workspace")
    items = [node("a", "fast"), node("b", "fast"), node("c", "slow")]
    metadata = {"name": "ml", "labels": {"team": "research"}}
    items.append({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    cluster = {"apiVersion": "v1", "kind": "List", "items": items}
    (root / "cluster.json").write_text(json.dumps(cluster))
    editor = Editor(root=root, options={"snapshot": "cluster.json"})
    editor.wait(lambda: "the snapshot has 3 nodes" in editor.logged)
    yield editor
    assert editor.quit() == 0


@pytest.fixture
def editor(server):
    server.shown.clear()
    yield server
    for each in list(server.texts):
        server.close(each)
    assert server.shown == []


@pytest.fixture
def uri(tmp_path):
    return (tmp_path / "é a.pol").as_uri()


@pytest.fixture
def shared(tmp_path):
    (tmp_path / "shared.pol").write_text(SHARED, encoding="utf-8")
    return tmp_path / "shared.pol"


def codes(editor, uri):
    return [each.code for each in editor.diagnostics.get(uri, ())]


def completions(editor, uri, marked):
    params = types.CompletionParams(*editor.at(uri, marked))
    return {each.label: each for each in editor.request(types.TEXT_DOCUMENT_COMPLETION, params)}


def hover(editor, uri, marked):
    answer = editor.request(types.TEXT_DOCUMENT_HOVER, types.HoverParams(*editor.at(uri, marked)))
    return answer and answer.contents.value


def tell_of(editor, path, change):
    params = types.DidChangeWatchedFilesParams([types.FileEvent(path.as_uri(), change)])
    editor.client.workspace_did_change_watched_files(params)


def test_a_buffer_hides_its_file_and_changes_the_other_files(editor, tmp_path, shared):
    (user := tmp_path / "user.pol").write_text(USER)
    editor.write(shared.as_uri(), SHARED.replace("let team", "let teams"))
    editor.wait(lambda: codes(editor, user.as_uri()) == ["unknown-function"])
    assert [each.code for each in editor.write(user.as_uri(), USER)] == ["unknown-function"]
    editor.close(shared.as_uri())
    editor.wait(lambda: codes(editor, user.as_uri()) == [])


def test_the_edited_file_is_answered_first_and_the_last_edit_wins(editor, tmp_path, shared):
    (user := tmp_path / "a.pol").write_text(USER)
    editor.write(shared.as_uri(), SHARED)
    editor.published.clear()
    editor.write(shared.as_uri(), SHARED.replace("4Gi", "4h"))
    editor.wait(lambda: codes(editor, user.as_uri()) == ["type-mismatch"])
    assert editor.published == [shared.as_uri(), user.as_uri()]
    for amount in ("4", "4d", "4Mi"):
        editor.write(shared.as_uri(), SHARED.replace("4Gi", amount), wait=False)
    editor.wait(lambda: codes(editor, user.as_uri()) == [])


def test_a_filter_is_counted_just_after_an_edit_that_reaches_other_files(editor, tmp_path, uri):
    (tmp_path / "user.pol").write_text("policy u { filter node.free.cpu > least }")
    marked = 'export let least = 1 policy a { fil|ter node.labels["example.com/pool"] == "fast" }'
    assert "2 of 3" in hover(editor, uri, marked)


def test_files_that_are_created_renamed_and_deleted(editor, tmp_path, uri):
    assert [each.method for each in editor.registered] == ["workspace/didChangeWatchedFiles"]
    assert editor.write(uri, USER)
    (first := tmp_path / "one.pol").write_text(SHARED + "let idle = 1", encoding="utf-8")
    tell_of(editor, first, types.FileChangeType.Created)
    editor.wait(lambda: not codes(editor, uri) and codes(editor, first.as_uri()) == ["unused-let"])
    second = first.rename(tmp_path / "two.pol")
    tell_of(editor, second, types.FileChangeType.Created)
    editor.wait(lambda: codes(editor, second.as_uri()) and not codes(editor, first.as_uri()))
    second.unlink()
    tell_of(editor, second, types.FileChangeType.Deleted)
    editor.wait(lambda: codes(editor, uri) and not codes(editor, second.as_uri()))
    editor.close(uri)
    editor.wait(lambda: not codes(editor, uri))


def test_a_mounted_configmap_is_one_bundle(editor, tmp_path):
    (version := tmp_path / "..2026_01_01").mkdir()
    (tmp_path / "..data").symlink_to(version.name)
    for name, text in {"shared.pol": SHARED, "user.pol": USER}.items():
        (version / name).write_text(text, encoding="utf-8")
        (tmp_path / name).symlink_to(f"..data/{name}")
    assert editor.write((tmp_path / "user.pol").as_uri(), USER) == []


def test_an_unreadable_file_is_reported_and_stops_no_other(editor, tmp_path, uri, shared):
    (bad := tmp_path / "bad.pol").write_bytes(b"# caf\xe9\n")
    assert editor.write(uri, USER) == []
    editor.wait(lambda: editor.diagnostics.get(bad.as_uri()))
    assert "not UTF-8" in editor.diagnostics[bad.as_uri()][0].message


def test_buffers_with_no_file_are_bundles_of_their_own(editor, tmp_path):
    for each in ("untitled:Untitled-1", "untitled:Untitled-2", (tmp_path / "no/a.pol").as_uri()):
        assert editor.write(each, "policy same { filter true }") == []


def test_an_error_in_a_call_links_to_the_body(editor, uri, shared):
    text = 'policy a { filter above("x") }'
    (error,) = editor.write(uri, text)
    (body,) = error.related_information
    assert editor.cut(text, error.range)[1] == 'above("x")'
    assert (body.location.uri, editor.cut(SHARED, body.location.range)[1]) == (shared.as_uri(), "n")


@pytest.mark.parametrize("start", ["", "\ufeff", "# a\r\n\r\n", "# a\r", "# \u2028\x0c😀\n"])
def test_positions_count_utf_16_units(editor, uri, start):
    marked = start + 'policy a { filter "😀𠀀é" == pod.nmae|space }\r\n'
    text = marked.replace("|", "")
    (error,) = editor.write(uri, text)
    assert editor.cut(text, error.range)[1] == "nmaespace"
    edit = completions(editor, uri, marked)["name"].text_edit
    assert editor.apply(text, edit) == text.replace("nmaespace", "name")


@pytest.mark.parametrize(
    ("marked", "offered", "withheld"),
    [
        ("|", "policy queue pool reclaim let export", "filter pod"),
        ("policy a |", "when", "filter let"),
        ("policy a {\n filter 1 +* \n |\n}", "filter runsFor let", "policy"),
        ("policy a { filter true |}", "and reason wait score", "raw pod"),
        ("policy a { expel true |}", "and reason movable expel", "wait pod"),
        ("policy a { gang movable |", "pod node", "reason within"),
        ("policy a { score 1 |}", "raw weight", "reason"),
        ("policy a {}\n|", "policy", "filter"),
        ("queue q { |", "guarantee halfLife", "filter"),
        ("queue q { limit |", "gpu", "weight"),
        ("queue q { keep |", "gpu", "weight"),
        ("queue q { keep gpu 1 |", "in parent priority", "gpu"),
        ("queue q { weight 1 |", "keep", "in"),
        ("let x = 1\nreclaim |", "fairShare", "policy and"),
        ("let x = 1\npool a |", "when", "policy and"),
        ("let x = 1\npool a when |", "node x", "policy"),
        ("let pool = 1\nlet x = 1 +\n pool * |", "pool pod", "when"),
        ("policy a { protect preemptor.|", "queue priority borrowing", "name"),
        ("let x = @\npolicy a { let y = 1\n filter |\n let z = 1", "x y team has node", "z"),
        ("policy a { let y = 1 }\npolicy b { filter ma|", "max matches count", "y"),
        ("let f(one, two) = |\nlet g(three) = 1", "one two", "three f g"),
        ("let f(one) = one.|", "labels requests", "free"),
        ("policy a { filter count(q in node.pods if |", "q pod", "p"),
        ("policy a { filter count(q in node.pods) > |", "pod", "q"),
        ("policy a { score sum(| for q in node.pods) }", "q", "p"),
        ("policy a { score sum(q.|", "ready requests", "free"),
        ("policy a { filter node.free.|\n score 1 }", "cpu gpu", "labels"),
        ('policy a { filter domain("k").|', "pods free", "labels"),
        ("policy a { filter node.usage.|", "cpu memory", "gpu"),
        ("policy a { filter kube.scores.|", "spread", "ports"),
        ("let queue = 1\nlet b = queue.|", "", "name"),
        ("policy a { # node.|", "", "labels filter"),
        ('policy a { filter node.labels["|"]', '"zone" "example.com/pool"', "pod"),
        ('policy a { gang within "zone", "|', '"example.com/pool"', "pod"),
        ('policy a { filter domain("|")', '"zone"', "pod"),
        ('policy a { filter node.labels["example.com/pool"] == "|"', '"fast" "slow"', '"z"'),
        ('policy a { filter node.labels["zone"] not in ["a", |]', '"z"', '"fast"'),
        ('policy a when pod.namespaceLabels["team"] != "r|', '"research"', '"z"'),
    ],
)
def test_completion(editor, uri, shared, marked, offered, withheld):
    found = set(completions(editor, uri, marked))
    assert (set(offered.split()) - found, set(withheld.split()) & found) == (set(), set())


def test_fields_come_from_the_registry(editor, uri):
    found = completions(editor, uri, "policy a { filter node.| }")
    assert list(found) == [*members("node"), "pods"]
    assert found["labels"].detail == "node.labels[key]: string?"


@pytest.mark.parametrize("typed", ['"ex|', '"ex|ample.com/p"', "|"])
def test_a_key_replaces_what_is_typed_and_no_more(editor, uri, typed):
    marked = f"policy a {{ filter has(node.labels[{typed}]) }}"
    edit = completions(editor, uri, marked)['"example.com/pool"'].text_edit
    wanted = marked.replace(typed, '"example.com/pool"')
    assert editor.apply(marked.replace("|", ""), edit) == wanted


@pytest.mark.parametrize(
    ("rule", "shown"),
    [
        ("score node.free.mem|ory", ["node.free.memory: bytes", "Allocatable minus requested"]),
        ('score number(pod.la|bels["a"]) +', ["pod.labels[key]: string?", "can be missing"]),
        ("ex|pel true", ["Evicts the running pod"]),
        ("score cla|mp(1, 2, 3)", ["clamp(x, low, high)", "nearest"]),
        ("order te|am(pod)", ["export let team(p)", 'The pod\'s team.\n🚀 Or "shared".']),
        ("score spa|re", ["export let spare: bytes", "left free on each node"]),
        ('let |t = {"a": 1s}', ["let t: table of duration"]),
        ("score count(q in node.pods if q.rea|dy)", ["p.ready: bool"]),
        ("prot|ect true", ["is not evicted"]),
        ('|filter node.labels["example.com/pool"] == "fast"', ["**2 of 3**"]),
        ("filter big|: above(9Gi)", ["**0 of 3**"]),
        ('|filter node.name != "a" and pod.priority > 1', ["on the pod", "**at most 2 of 3**"]),
        ("|filter node.free.cpu > pod.requests.cpu", ["depends on the pod."]),
        ("|filter (node.usage.cpu ?? 0) < 3", ["depends on their load."]),
        ("|filter now.hour > 3", ["depends on the time."]),
        ("|filter true  score nothing", ["once the bundle has no errors"]),
    ],
)
def test_hover(editor, uri, shared, rule, shown):
    text = hover(editor, uri, f"policy a {{\n  {rule}\n}}")
    assert [each for each in shown if each not in text] == [], text


@pytest.mark.parametrize(
    ("marked", "before"),
    [
        ("policy a { order te|am(pod) }", "export let "),
        ("let spare = 1\npolicy a { score spa|re + }", "let "),
        ('let f(a, spare) = "😀" + |spare', "let f(a, "),
        ("let n = sum(q|.priority for q in node.pods)", "let n = sum(q.priority for "),
    ],
)
def test_definition(editor, uri, shared, marked, before):
    params = types.DefinitionParams(*editor.at(uri, marked))
    place = editor.request(types.TEXT_DOCUMENT_DEFINITION, params)
    text = {uri: editor.texts[uri], shared.as_uri(): SHARED}[place.uri]
    assert editor.cut(text, place.range)[0].split("\n")[-1] == before


@pytest.mark.parametrize(
    ("marked", "results"),
    [
        ("queue q { parent |}", ["ml-dept"]),
        ("queue q { parent ml-|}", ["ml-dept"]),
        ("queue q { parent ml-d|e }", ["ml-dept"]),
        ('queue q { parent "m|" }', ['"ml-dept"']),
        ('queue q { parent "m|}', ['"ml-dept"']),
        ("queue q { limit gpu 1 in fa|}", ["fast-1", '"slow.2"']),
        ('policy a { prefer node.pool == "|" }', ['"fast-1"', '"slow.2"']),
    ],
)
def test_parents_and_pools_of_another_file_are_completed(editor, uri, tmp_path, marked, results):
    (tmp_path / "site.pol").write_text(SITE)
    typed = next(word for word in marked.removesuffix("}").split() if "|" in word)
    found = completions(editor, uri, marked).values()
    texts = [editor.apply(marked.replace("|", ""), each.text_edit) for each in found]
    assert texts == [marked.replace(typed, each) for each in results]


@pytest.mark.parametrize(
    ("marked", "name", "shown"),
    [
        ("queue q { parent ml-de|pt }", "ml-dept", "{ limit gpu 8 }\n```\n\na department"),
        ("queue q { keep gpu 0 in fast|-1 }", "fast-1", '== "fast"\n```\n\nThe newest nodes.'),
        ('queue q { limit gpu 1 in "sl|ow.2" }', '"slow.2"', "when true"),
    ],
)
def test_a_parent_or_a_pool_leads_to_its_declaration(editor, uri, tmp_path, marked, name, shown):
    (site := tmp_path / "site.pol").write_text(SITE)
    params = types.DefinitionParams(*editor.at(uri, marked))
    place = editor.request(types.TEXT_DOCUMENT_DEFINITION, params)
    assert (place.uri, editor.cut(SITE, place.range)[1]) == (site.as_uri(), name)
    assert shown in hover(editor, uri, marked)


def test_symbols_of_a_file_with_errors(editor, uri):
    declared = "let f(x) = x\nqueue q {}\npool p when 1\nreclaim fairShare\n"
    editor.write(uri, declared + "policy a { let b = @\n filter c: 1 expel 1 score 2 gang")
    params = types.DocumentSymbolParams(types.TextDocumentIdentifier(uri))
    found = editor.request(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL, params)
    assert [(each.name, [child.name for child in each.children]) for each in found] == [
        ("f(x)", []),
        ("q", []),
        ("p", []),
        ("fairShare", []),
        ("a", ["b", "c", "expel#1", "score#1", "gang"]),
    ]


def test_formatting(editor, uri):
    def edits(text):
        editor.write(uri, text)
        document, options = types.TextDocumentIdentifier(uri), types.FormattingOptions(8, False)
        params = types.DocumentFormattingParams(document, options)
        return editor.request(types.TEXT_DOCUMENT_FORMATTING, params)

    untidy, tidy = "\ufeffpolicy a{\r\nscore 1+2}#😀", "policy a {\n  score 1 + 2\n}  #😀\n"
    (edit,) = edits(untidy)
    assert editor.apply(untidy, edit).split() == tidy.split()
    assert not edits(edit.new_text)
    assert edits("policy a{ score +") is None


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ('"😀" == pod.nmae', '"😀" == pod.name'),
        ('matchs(pod.name, "a")', 'matches(pod.name, "a")'),
        ("has(pod.labels.app)", 'has(pod.labels["app"])'),
        ("has(annotations.app)", 'has(pod.annotations["app"])'),
        ("node.cpu > 1", "node.allocatable.cpu > 1"),
        ("node.free.memory > 4", "node.free.memory > 4Gi"),
        ("node.free.memory > 4 Gi", "node.free.memory > 4Gi"),
        ("node.free.memory > 4gib", "node.free.memory > 4Gi"),
        ("true && true", "true and true"),
        ("pod.name == 'a'", 'pod.name == "a"'),
        ('has(node.labels["pool"])', 'has(node.labels["example.com/pool"])'),
        ('node.labels["example.com/pool"] != "fasst"', 'node.labels["example.com/pool"] != "fast"'),
        (
            "true let n = 4 filter node.free.memory > n",
            "true let n = 4Gi filter node.free.memory > n",
        ),
    ],
)
def test_quick_fixes(editor, uri, wrong, right):
    text = f"policy a {{ filter {wrong} }}"
    found = editor.write(uri, text)
    params = types.CodeActionParams(
        types.TextDocumentIdentifier(uri), found[0].range, types.CodeActionContext(found)
    )
    (edit,) = editor.request(types.TEXT_DOCUMENT_CODE_ACTION, params)[0].edit.changes[uri]
    assert editor.apply(text, edit) == f"policy a {{ filter {right} }}"


def test_a_failed_request_leaves_the_server_running(editor, uri):
    with pytest.raises(JsonRpcException):
        editor.request("policysched/noSuchMethod", {})
    with pytest.raises(JsonRpcException):  # the handler raises, since this is no URI
        editor.request(
            types.TEXT_DOCUMENT_DOCUMENT_SYMBOL,
            types.DocumentSymbolParams(types.TextDocumentIdentifier("file://[/a.pol")),
        )
    closed = types.HoverParams(types.TextDocumentIdentifier(uri), types.Position(0, 0))
    assert editor.request(types.TEXT_DOCUMENT_HOVER, closed) is None
    assert editor.write(uri, "let a = " + "(" * 500 + "1" + ")" * 500)[0].code == "limit-exceeded"
    beyond = types.HoverParams(types.TextDocumentIdentifier(uri), types.Position(99, 99))
    assert editor.request(types.TEXT_DOCUMENT_HOVER, beyond) is None
    assert editor.write(uri, "#" * 2**20 + "#")[0].code == "limit-exceeded"
    assert "Its priority" in hover(editor, uri, "policy a { order pod.prio|rity }")


def test_a_missing_snapshot_and_a_client_that_counts_bytes(tmp_path, uri):
    editor = Editor("--stdio", "-f", str(tmp_path / "gone.json"), encoding="utf-8")
    try:
        editor.wait(lambda: editor.shown)
        assert "gone.json: cannot read it" in editor.shown[0]
        text = 'policy a { filter "😀é" == pod.nmae }'
        assert editor.cut(text, editor.write(uri, text)[0].range)[1] == "nmae"
        assert "nodes of" not in hover(editor, uri, "policy a { |filter true }").lower()
    finally:
        assert editor.quit() == 0


def test_no_other_command_loads_pygls():
    code = "import sys, policysched._cli; print({'pygls', 'lsprotocol'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"

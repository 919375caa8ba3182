"""How long the language server takes to answer an edit, against checking the edited file alone.

python -m benchmarks.lsp
"""

import statistics
import tempfile
import time
from pathlib import Path

from lsprotocol import types

from policysched._language import check_bundle
from tests.support.editor import Editor

EDITS = 40
SHARED = """\
export let team(p) = p.namespaceLabels["team"] ?? "shared"
export let quotas = {"research": 48, "product": 16}
"""
POLICY = """\
let floor{n} = {n}Gi
policy site-{n} when pod.labels["site"] == "site-{n}" {{
  let used = sum(p.requests.gpu for p in cluster.pods if team(p) == team(pod))
  filter quota: used + pod.requests.gpu <= quotas[team(pod)] ?? 4 reason "over the quota"
  filter room: node.free.memory - pod.requests.memory >= floor{n}
  filter rack: count(p in domain("rack").pods if p.namespace == pod.namespace) < 32
  prefer pool: node.labels["pool"] in ["a", "b"] and not has(node.taints["spot"])
  score pack: -node.free.gpu weight 2
}}

"""


def bundle(files: int) -> dict[str, str]:
    """1,000 lines. Every policy uses the two exports of the first file."""
    each = 100 // files
    texts = [
        "".join(POLICY.format(n=n + 1) for n in range(at, at + each)) for at in range(0, 100, each)
    ]
    texts[0] = SHARED + texts[0].replace("\n\n", "\n", 2)
    assert sum(text.count("\n") for text in texts) == 1000
    return {f"{at}.pol": text for at, text in enumerate(texts)}


def cpu_seconds(pid: int) -> float:
    """Linux gives each process a clock, whose id is made from its pid."""
    return time.clock_gettime(~pid << 3 | 2)


def measure(editor: Editor, title: str, sources: dict[str, str], name: str, old: str, new: str):
    """Each edit writes `new` for `old`, with a number of its own and 1 to 3 line breaks."""
    with tempfile.TemporaryDirectory() as folder:
        for each, text in sources.items():
            Path(folder, each).write_text(text)
        uri, rows = Path(folder, name).as_uri(), []
        # A request about a file that is not open is answered once the whole bundle is checked.
        other = Path(folder, "other.pol").as_uri()
        about_other = types.DocumentSymbolParams(types.TextDocumentIdentifier(other))
        editor.write(uri, sources[name])
        editor.request(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL, about_other)
        # Alone, a file would have an error at each use of an export.
        exports = "" if SHARED in sources[name] else SHARED
        for edit in range(EDITS):
            text = sources[name].replace(old, new.format(n=edit, lines="\n" * (edit % 3 + 1)), 1)
            assert text != sources[name]
            cpu, wall = time.process_time(), time.perf_counter()
            assert not check_bundle({name: exports + text}).diagnostics
            check = time.process_time() - cpu, time.perf_counter() - wall
            cpu, wall = cpu_seconds(editor.process.pid), time.perf_counter()
            assert editor.write(uri, text) == []
            answer = cpu_seconds(editor.process.pid) - cpu, time.perf_counter() - wall
            editor.request(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL, about_other)
            rows.append((*check, *answer, cpu_seconds(editor.process.pid) - cpu))
        editor.close(uri)
    check_cpu, check_wall, cpu, wall, whole = map(statistics.median, zip(*rows, strict=True))
    print(
        f"| {title} | {check_cpu * 1000:.1f} | {cpu * 1000:.1f} "
        f"| {cpu / check_cpu:.2f} | {wall / check_wall:.2f} "
        f"| {whole * 1000:.1f} | {whole / check_cpu:.2f} |"
    )


def main() -> None:
    print(
        "| Edit | Check, ms | Answer, ms | Ratio in CPU time | Ratio in elapsed time "
        "| Whole bundle, ms | Its ratio in CPU time |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    editor = Editor()
    rule = "?? 4", "?? {n}.5{lines}"
    try:
        measure(editor, "One file of 1,000 lines", bundle(1), "0.pol", *rule)
        measure(editor, "One of ten files of 100 lines", bundle(10), "5.pol", *rule)
        measure(editor, "The one of them that has the exports", bundle(10), "0.pol", *rule)
        measure(editor, "An export that every policy uses", bundle(10), "0.pol", "48", "{n}.5")
    finally:
        editor.quit()


if __name__ == "__main__":
    main()

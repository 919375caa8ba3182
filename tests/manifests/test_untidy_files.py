"""Files as editors, scripts and chat windows leave them."""

import pytest

from policysched._files import InputError, read_config, read_policies
from policysched._manifests import load_cluster
from tests.support.offline import NOW

POD = "kind: Pod\nmetadata:\n  name: a\nspec:\n  priority: 7\n  containers: [{name: a}]\n"


def test_a_whole_number_may_have_a_point(load_pods):
    [each] = load_pods(POD.replace("7", "7.0"))
    assert each.priority == 7


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (POD.replace("7", "7.5"), ":5: Pod a: spec.priority is 7.5, but must be a whole number"),
        (POD.replace("kind: ", "kind:\u00a0"), ":1: .*line 1 has a no-break space"),
        ('{"kind": "Pod",\n}', ":2:1: invalid JSON: remove the comma before this bracket"),
        ('{"kind": "List", "items": [{"kind": "X"}, ]}', "remove the comma before this bracket"),
    ],
)
def test_damage_is_named_with_its_place(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_a_no_break_space_is_blamed_though_the_next_line_is_what_fails(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("apiVersion:\u00a0policysched.io/v1\nkind: SchedulerConfig\n", encoding="utf-8")
    with pytest.raises(InputError, match=r":2: invalid YAML: .*line 1 has a no-break space"):
        read_config(str(path))


def test_a_file_in_a_folder_is_not_missed_for_the_case_of_its_suffix(tmp_path):
    (tmp_path / "A.YAML").write_text(POD)
    (tmp_path / "A.POL").write_text("policy a {}")
    assert load_cluster([str(tmp_path)], NOW).objects[-1].name == "a"
    assert list(read_policies([str(tmp_path)]).values()) == ["policy a {}"]


def test_a_policy_under_a_key_in_curly_quotes_is_not_left_out_in_silence(tmp_path):
    path = tmp_path / "policies.yaml"
    path.write_text(
        "kind: ConfigMap\ndata:\n  a.pol: x\n  \u201cb.pol\u201d: y\n", encoding="utf-8"
    )
    with pytest.raises(InputError, match=r":4: .b\.pol. has curly quotes"):
        read_policies([str(path)])

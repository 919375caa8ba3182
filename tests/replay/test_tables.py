"""Tables of jobs, as people export and type them."""

import gzip

import pytest

import policysched
from tests.support.objects import node

CLEAN = "name,submit,duration,gpu\na,0,5400,8\nb,60,30,8\n"
CLUSTER = policysched.load_cluster(node("n0", 64, "256Gi", 8), node("n1", 64, "256Gi", 0))


def jobs_in(tmp_path, content, cluster=CLUSTER, **options):
    path = tmp_path / "jobs.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return policysched.replay(path, cluster, **options).runs[0].jobs


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), id="Excel's UTF-8"),
        pytest.param(CLEAN.replace(",", "\t").encode("utf-16"), id="Excel's Unicode text"),
        pytest.param(CLEAN.replace(",", ";"), id="semicolons"),
        pytest.param(f"sep=;\n{CLEAN.replace(',', ';')}", id="a separator line"),
        pytest.param(CLEAN.replace(",", " , "), id="spaces"),
        pytest.param(CLEAN.replace("\n", ",,\n") + ",,,,,\n\n", id="empty cells and rows"),
        pytest.param(f"Last week, by team\n\n{CLEAN}# the end", id="a title and a comment"),
        pytest.param(CLEAN.replace("name,submit", '"Name","SUBMIT"'), id="quotes and capitals"),
        pytest.param(CLEAN.replace("\nb", "\nname,submit,duration,gpu\nb"), id="two files joined"),
        pytest.param(CLEAN.replace(",8", ",8.0").replace("5400", "5.4E+03"), id="floats"),
        *(
            pytest.param(CLEAN.replace("5400", text), id=text)
            for text in ("1.5h", "90min", "1h30m", "1h 30m", "01:30:00", "0-01:30:00", "PT1H30M")
        ),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_result(tmp_path, content):
    jobs = jobs_in(tmp_path, content)
    assert [(job.name, job.start, job.end) for job in jobs] == [("a", 0, 5400), ("b", 5400, 5430)]


def test_dates_are_unix_times_and_rows_need_not_be_sorted(tmp_path):
    rows = "submit,duration,gpu\n2025-01-01 01:00:10+01:00,5,8\n2025-01-01T00:00:00,1min,8\n"
    found = [(job.name, job.start - 1735689600) for job in jobs_in(tmp_path, rows)]
    assert found == [("job-1", 60), ("job-2", 0)]


def test_seconds_count_from_the_time_that_is_given(tmp_path):
    (tmp_path / "t.csv").write_text("submit,duration\n0,1\n")
    trace = policysched.load_trace(tmp_path / "t.csv", now="2025-01-01T19:00:00")
    result = policysched.replay(
        trace, CLUSTER, policy={"a.pol": "policy p { filter now.hour == 20 }"}
    )
    assert result.runs[0].jobs[0].start == 3600


def test_what_sacct_prints_is_read_as_it_is(tmp_path):
    listing = (
        "JobID|Account|Submit|Elapsed|AllocTRES\n"
        "7|vision|2025-01-01T00:00:00|1-00:00:01|billing=8,cpu=8,gres/gpu:a100=8,mem=500M,node=2\n"
        "7.batch|vision|2025-01-01T00:00:00|1-00:00:01|cpu=4,mem=250M,node=1\n"
        "8|vision|2025-01-01T00:00:00|00:00:00|\n"
    )
    policy = {"a.pol": "policy p { filter pod.requests.memory == 250Mi and pod.requests.cpu == 4 }"}
    [job] = jobs_in(tmp_path, listing, policy=policy)
    assert (job.namespace, job.name, job.pods, job.gpus) == ("vision", "7", 2, 8)
    assert job.end - job.start == 86401
    assert "resources: 1 row (line 4)" in policysched.load_trace(tmp_path / "jobs.csv").warnings[1]


def test_labels_annotations_and_namespaces_reach_the_rules(tmp_path):
    rule = 'pod.labels["a.io/Kind"] + pod.annotations["n"] + pod.namespaceLabels[key] == "xyteam"'
    policy = {"a.pol": f'let key = "kubernetes.io/metadata.name"\npolicy p {{ filter {rule} }}'}
    rows = "submit,duration,namespace,label.a.io/Kind,Annotation.n\n0,1,team,x,y\n0,1,team,,y\n"
    assert [job.start for job in jobs_in(tmp_path, rows, policy=policy)] == [0, None]


def test_gangs_of_one_name_stay_apart_and_take_tainted_gpus_of_any_vendor(tmp_path):
    machine = node("n", resources={"amd.com/gpu": 4})
    machine["spec"] = {"taints": [{"key": "amd.com/gpu", "effect": "NoSchedule"}]}
    rows = "name,submit,duration,gpu,pods\ntrain,0,10,1,3\ntrain,1,10,1,3\n"
    jobs = jobs_in(tmp_path, rows, policysched.load_cluster(machine))
    assert [job.start for job in jobs] == [0, 10]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "jobs.csv: it is empty"),
        ("submit,duration\n", ":1: there is no job below the header"),
        ("start,duration\n1,2", ':1: the header has no "submit" column, only "start", "duration"'),
        ("submit,duration,gpus\n1,2,3", ':1: column 3: "gpus" is unknown; did you mean "gpu"'),
        ("submit,duration,labels.a\n1,2,3", 'did you mean "label.a"'),
        ("submit,duration,Elapsed\n1,2,3", ':1: column 3: "duration" and "Elapsed" say the same'),
        (
            "submit,duration\n1,2\n\n3,-4",
            r':4: column 2 \(duration\) is "-4", and must be a number',
        ),
        ("submit,duration\n1,nan", 'is "nan"'),
        ("submit,duration\n1,12:30", 'is "12:30"'),
        ("submit,duration\n,2", r"column 1 \(submit\) is empty"),
        ("submit,duration\n01/02/2024,2", "such as 2025-01-31T09:00:00"),
        ("submit,duration\n1,2\n2025-01-01,2", ":3: .* must be seconds, as above"),
        ("submit;duration\n1,5;2", "write a decimal point, and no thousands separator"),
        ("submit,duration\n1,2,5", ":2: this row has 3 cells, and the header has 2"),
        ("submit,duration,gpu\n1,2", ":2: this row has 2 cells, and the header has 3"),
        ("submit,duration,pods\n1,2,0", "a whole number from 1 to 100,000"),
        ("submit,duration,memory\n1,2,16GB", "an amount such as 512Mi or 64Gi"),
        ('submit,duration,name\n1,2,"a\nb"\n1,2,"open\n1,2,c', ":4: .*check the quotes"),
        ('{"kind": "List"}', "no trace from `policysched record`"),
        (b"submit,duration,name\n1,2,caf\xe9", ":2: this is not UTF-8 text"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, content, message):
    with pytest.raises(policysched.InputError, match=message):
        jobs_in(tmp_path, content)


def test_what_may_be_a_mistake_earns_a_warning(table):
    warnings = policysched.load_trace(table("submit,duration,memory,user", "1,2,64,x")).warnings
    assert ['ignoring the columns "user"' in warnings[0], "in bytes" in warnings[1]] == [True, True]


def test_a_table_needs_nodes(table):
    with pytest.raises(policysched.InputError, match="give some with -f"):
        policysched.replay(table("submit,duration", "1,2"))


@pytest.mark.parametrize("submit", ["2025-01-01 9:00", "2025-01-01 09:00:00.000 UTC"])
def test_times_as_spreadsheets_and_databases_write_them(play, submit):
    assert play("submit,duration", f"{submit},5").jobs[0].submit == 1735722000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(b"submit,duration\n0,1\n", mtime=0), "it is compressed"),
        (b"PK\x03\x04\x14\x00\xa5", "it is a workbook"),
        (b"submit,duration\n1735689600000,1\n", "looks like milliseconds"),
        (b"submit|duration|AllocTRES\n0|1|gres/gpu=-2\n", r":2: column 3 \(AllocTRES\)"),
    ],
)
def test_another_form_or_unit_is_named(tmp_path, content, message):
    (tmp_path / "jobs").write_bytes(content)
    with pytest.raises(policysched.InputError, match=message):
        policysched.load_trace(tmp_path / "jobs")

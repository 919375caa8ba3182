import json
import subprocess
import sys

import jsonschema
import pytest
from typer.testing import CliRunner

from policysched._cli.app import app
from policysched._files import load_schema


@pytest.fixture
def validate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NO_COLOR", raising=False)

    def run(text, *options, name="a.pol", color=False):
        (tmp_path / name).write_bytes(text.encode())
        return CliRunner().invoke(app, ["validate", name, *options], color=color)

    return run


@pytest.mark.parametrize(
    ("text", "plain", "strict"), [("policy a {}", 0, 0), ("let x = 1", 0, 1), ("policy", 1, 1)]
)
def test_errors_fail_and_warnings_fail_only_when_strict(validate, text, plain, strict):
    assert (validate(text).exit_code, validate(text, "--strict").exit_code) == (plain, strict)


def test_the_underline_allows_for_tabs_wide_characters_and_crlf(validate):
    result = validate('policy a {\r\n\tfilter "日本" == nod.name\r\n}\r\n')
    assert result.stdout.splitlines() == [
        "a.pol:2:17: error[unknown-name]: unknown name `nod`",
        ' 2 |     filter "日本" == nod.name',
        "   |                      ^^^",
        "   = help: did you mean `node`?",
        "",
        "Checked 1 file: 1 error, 0 warnings.",
    ]


def test_a_terminal_gets_our_colours_but_none_of_the_files_control_characters(validate):
    output = validate("policy a { filter '\x1b[2J\u202e' }", color=True).stdout
    assert "\x1b[31m" in output
    assert "\x1b[2J" not in output
    assert r"\x1b[2J\u202e" in output


def test_json_follows_its_schema(validate):
    output = json.loads(validate("policy a { score 1 filter ) }", "--format", "json").stdout)
    jsonschema.validate(output, load_schema("validate"))
    found = [(each["column"], each["severity"], each["code"]) for each in output["diagnostics"]]
    assert found == [(12, "warning", "constant-score"), (27, "error", "syntax")]


def test_an_annotation_stays_one_line_whatever_the_file_holds(validate):
    result = validate("policy a { filter '%0A\x0b' }", "--format", "github", name="a,b.pol")
    assert result.stdout.splitlines() == [
        "::error file=a%2Cb.pol,line=1,endLine=1,col=19,endColumn=24,title=syntax::"
        'strings take straight double quotes, not single quotes%0Adid you mean `"%250A\\x0b"`?'
    ]


def run_process(*arguments):
    program = "from policysched._cli import main; main()"
    command = [sys.executable, "-X", "importtime", "-c", program, "validate", *arguments]
    return subprocess.run(command, input="policy a {}", capture_output=True, text=True, check=False)


def test_validate_loads_none_of_the_heavy_libraries():
    result = run_process("-")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert imported & {"lark", "numpy", "aiohttp", "kubernetes"} == {"lark"}


def test_a_missing_file_exits_2(tmp_path):
    result = run_process(str(tmp_path / "absent.pol"))
    assert (result.returncode, result.stdout) == (2, "")
    assert "absent.pol" in result.stderr

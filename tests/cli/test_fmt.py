import subprocess
import sys

from tests.support.offline import ROOT, run_command

UNTIDY = "policy a{\n\tfilter node.free.memory>4 # né\n}"  # and ill-typed
TIDY = "policy a {\n  filter node.free.memory > 4  # né\n}\n"


def test_every_policy_in_the_repository_is_formatted():
    folders = [each for each in ROOT.iterdir() if each.is_dir() and not each.name.startswith(".")]
    files = [file for folder in folders for file in folder.rglob("*.pol")]
    assert ROOT / "policies/memory.pol" in files
    result = run_command("fmt", "--diff", *files)
    assert (result.stdout, result.stderr, result.returncode) == ("", "", 0)


def test_files_as_windows_saves_them_come_out_as_plain_utf_8(tmp_path):
    files = [tmp_path / f"{encoding}.pol" for encoding in ("utf-16", "utf-8", "utf-8-sig")]
    for file in files:
        file.write_text(TIDY, encoding=file.stem, newline="\r\n")
    assert run_command("fmt", "--check", tmp_path).stdout.split() == sorted(map(str, files))
    assert run_command("fmt", tmp_path).returncode == 0
    assert {file.read_bytes() for file in tmp_path.iterdir()} == {TIDY.encode()}


def test_a_rewrite_keeps_links_and_permissions_and_a_tidy_file_is_not_touched(tmp_path):
    real, link, tidy = tmp_path / "real.pol", tmp_path / "link.pol", tmp_path / "tidy.pol"
    real.write_bytes(UNTIDY.encode())
    real.chmod(0o640)
    link.symlink_to(real)
    tidy.write_bytes(TIDY.encode())
    inode = tidy.stat().st_ino
    result = run_command("fmt", link, tidy)
    assert (result.returncode, result.stdout) == (0, f"{link}\n")
    assert link.is_symlink()
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (TIDY.encode(), 0o640)
    assert tidy.stat().st_ino == inode


def test_diff_shows_the_change_and_writes_nothing(tmp_path):
    file = tmp_path / "a.pol"
    file.write_bytes(UNTIDY.encode())
    result = run_command("fmt", "--diff", file)
    assert result.returncode == 1
    assert "-}\n\\ No newline at end of file\n+policy a {\n" in result.stdout
    assert file.read_bytes() == UNTIDY.encode()


def test_a_syntax_error_spares_its_file_and_does_not_stop_the_others(tmp_path):
    (tmp_path / "a.pol").write_text("policy a{ filter 1 && 2 }")
    (tmp_path / "b.pol").write_bytes(UNTIDY.encode())
    result = run_command("fmt", tmp_path)
    assert result.returncode == 1
    assert "a.pol:1:20" in result.stderr
    assert (tmp_path / "a.pol").read_text() == "policy a{ filter 1 && 2 }"
    assert (tmp_path / "b.pol").read_bytes() == TIDY.encode()


def test_a_manifest_and_a_missing_file_are_each_refused():
    result = run_command("fmt", "-", "absent.pol", stdin="apiVersion: v1\nkind: ConfigMap\n")
    assert (result.returncode, result.stdout) == (2, "")
    assert "<stdin>: fmt rewrites policy text, not manifests" in result.stderr
    assert "absent.pol: cannot read it" in result.stderr


def test_standard_input_goes_to_standard_output_without_loading_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "policysched", "fmt", "-"]
    result = subprocess.run(command, input=UNTIDY, capture_output=True, encoding="utf-8", cwd=ROOT)
    assert (result.returncode, result.stdout) == (0, TIDY)
    assert "lark" in result.stderr
    assert "numpy" not in result.stderr

"""Running `explain`, `diff` and `validate -f` in this process, on manifests and policy text."""

import json

import jsonschema
from typer.testing import CliRunner

from policysched._cli.app import app
from policysched._files import load_schema


class Workbench:
    def __init__(self, folder, *manifests):
        self.folder = folder
        self.cluster = folder / "cluster.json"
        self.cluster.write_text(json.dumps({"kind": "List", "items": manifests}), "utf-8")

    def policy(self, text, name="rules.pol"):
        (self.folder / name).write_text(text or "# none", "utf-8")
        return self.folder / name

    def run(self, *arguments):
        words = [*map(str, arguments), "-f", str(self.cluster)]
        return CliRunner().invoke(app, words, catch_exceptions=False)

    def json(self, command, *arguments):
        document = json.loads(self.run(command, *arguments, "--format", "json").stdout)
        jsonschema.validate(document, load_schema(command))
        return document

    def explain(self, name, policy="", *arguments):
        return self.json("explain", name, "--policy", self.policy(policy), *arguments)["pods"][0]

    def text(self, name, policy=""):
        return self.run("explain", name, "--policy", self.policy(policy)).stdout

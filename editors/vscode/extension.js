// Starts `policysched lsp`, and starts it again when its settings change.

const path = require("node:path");
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;
let restarts = Promise.resolve();

function program(setting) {
  const folder = vscode.workspace.workspaceFolders?.[0]?.uri.fsPath ?? "";
  return path.basename(setting) === setting ? setting : path.resolve(folder, setting);
}

async function start(outputChannel) {
  const settings = vscode.workspace.getConfiguration("policysched");
  const command = program(settings.get("path") || "policysched");
  client = new LanguageClient(
    "policysched",
    "policysched",
    { command, args: ["lsp"] },
    {
      documentSelector: ["file", "untitled"].map((scheme) => ({ scheme, language: "pol" })),
      initializationOptions: { snapshot: settings.get("snapshot") },
      outputChannel,
    },
  );
  try {
    await client.start();
  } catch (error) {
    vscode.window.showErrorMessage(
      `Cannot start "${command} lsp". Install policysched, or set policysched.path. (${error})`,
    );
  }
}

async function deactivate() {
  if (client?.isRunning()) {
    await client.stop();
  }
}

function activate(context) {
  const outputChannel = vscode.window.createOutputChannel("policysched");
  // One at a time, so that two quick changes do not leave two servers.
  const restart = () => {
    restarts = restarts
      .then(deactivate)
      .catch((error) => outputChannel.appendLine(String(error)))
      .then(() => start(outputChannel));
    return restarts;
  };
  context.subscriptions.push(
    outputChannel,
    vscode.commands.registerCommand("policysched.restart", restart),
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (change.affectsConfiguration("policysched")) {
        restart();
      }
    }),
  );
  return restart();
}

module.exports = { activate, deactivate };

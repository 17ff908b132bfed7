// The saved output of the starter notebook's first cell: once the kernel is up it runs that cell,
// whose live output then replaces it. JupyterLab supplies `element`, the output's own node.
const app = window.jupyterapp;

async function runWhenReady() {
  const panel = app.shell.currentWidget;
  const session = panel?.node.contains(element) ? panel.sessionContext : null;
  if (!session?.isReady || session.session?.kernel?.connectionStatus !== "connected") {
    setTimeout(runWhenReady, 100);
    return;
  }
  const notebook = panel.content;
  const at = notebook.widgets.findIndex((cell) => cell.node.contains(element));
  const { kernel } = session.session;
  // After a reload of the unsaved notebook the kernel still has the inspector, and its edits.
  const question = { code: "", silent: true, user_expressions: { ui: "ui.model" } };
  const { content } = await kernel.requestExecute(question).done;
  if (content.user_expressions?.ui?.status === "ok") {
    notebook.widgets[at].outputArea.future = kernel.requestExecute({ code: "ui", store_history: false });
    return;
  }
  notebook.deselectAll();
  notebook.activeCellIndex = at;
  app.commands.execute("notebook:run-cell");
}

if (app) runWhenReady(); // absent in a JupyterLab that was started some other way

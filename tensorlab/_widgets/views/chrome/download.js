import { defineView } from "../shared/link.js";
import { h } from "../shared/dom.js";
import { formatBytes } from "../shared/format.js";

export default defineView("download", ({ el, send }) => {
  let isBusy = false;

  async function pull() {
    const chunks = [];
    for (let start = 0; ; start += chunks.at(-1).length) {
      el.textContent = start ? formatBytes(start) : "";
      const chunk = await send("chunk", { start });
      if (!chunk?.length) return chunk && new Blob(chunks);
      chunks.push(chunk);
    }
  }

  return async ({ name }) => {
    if (!name || isBusy) return;
    isBusy = true;
    const file = (await send("claim")) && (await pull());
    isBusy = false;
    el.textContent = "";
    if (!file) return;
    const href = URL.createObjectURL(file);
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  };
});

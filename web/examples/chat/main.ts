import type { Report, Request } from "./worker.js";

const byId = <T extends HTMLElement>(id: string): T => document.getElementById(id) as T;
const [say, temperature] = [byId<HTMLInputElement>("say"), byId<HTMLInputElement>("temperature")];
const [send, stop] = [byId<HTMLButtonElement>("send"), byId<HTMLButtonElement>("stop")];

const name = new URLSearchParams(location.search).get("device") ?? "auto";
const worker = new Worker(new URL("./worker.ts", import.meta.url), { type: "module", name });
const ask = (request: Request): void => worker.postMessage(request);
let reply: HTMLElement | undefined;

function addTurn(className: string, textContent: string): HTMLElement {
  return byId("turns").appendChild(Object.assign(document.createElement("p"), { className, textContent }));
}

function setBusy(isBusy: boolean): void {
  [send.disabled, stop.disabled] = [isBusy, !isBusy];
}

worker.onerror = () => byId("error").replaceChildren("The worker did not start.");
worker.onmessage = ({ data }: MessageEvent<Report>) => {
  if (data === "done") {
    setBusy(false);
  } else if ("ready" in data) {
    byId("device").textContent = `It runs in ${data.ready}.`;
    setBusy(false);
  } else if ("error" in data) {
    byId("error").textContent = data.error;
  } else {
    reply?.replaceChildren(data.text);
    reply?.scrollIntoView({ block: "nearest" });
    byId("speed").textContent = data.tokensPerSecond ? `${data.tokensPerSecond.toFixed(1)} tokens a second` : "";
  }
};

stop.onclick = () => ask("stop");
byId("form").onsubmit = (event) => {
  event.preventDefault();
  addTurn("user", say.value);
  reply = addTurn("model", "");
  ask({ say: say.value, temperature: temperature.valueAsNumber });
  say.value = byId("error").textContent = byId("speed").textContent = "";
  setBusy(true);
};

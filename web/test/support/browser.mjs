// Headless Chromium, with WebGPU on its software adapter or with none.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";
import { Server } from "./server.mjs";

export const WEB = fileURLToPath(new URL("../..", import.meta.url));

function executable() {
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const paths = process.env.PATH.split(delimiter).flatMap((folder) => names.map((name) => join(folder, name)));
  const found = process.env.CHROMIUM ?? paths.find(existsSync);
  if (!found) {
    throw new Error("no Chromium is on the PATH; install one, or set CHROMIUM to it");
  }
  return found;
}

export class Browser {
  static async start({ webgpu }) {
    const args = ["--disable-quic", ...(webgpu ? ["--enable-unsafe-webgpu"] : ["--disable-gpu"])];
    const [chrome, server] = await Promise.all([
      chromium.launch({ executablePath: executable(), args }),
      Server.start(),
    ]);
    return Object.assign(new Browser(), {
      chrome,
      server,
      web: server.mount(WEB).url,
      device: webgpu ? "gpu" : "auto",
    });
  }

  /** Runs `use` on a page with no storage, and fails on any uncaught error or WebGPU warning there. */
  async visit(url, use, options = {}) {
    const page = await this.chrome.newPage(options);
    const faults = [];
    page.setDefaultTimeout(180_000);
    page.on("pageerror", (error) => faults.push(error.message));
    page.on(
      "console",
      (message) =>
        /\[Invalid|While (validating|calling|encoding)|WGSL/.test(message.text()) && faults.push(message.text()),
    );
    try {
      await page.goto(url);
      const result = await use(page);
      if (faults.length > 0) {
        throw new Error(faults.join("\n"));
      }
      return result;
    } finally {
      await page.close();
    }
  }

  /** Runs `use` on a page whose globals are `bookend`, `device`, `engine` and those of in_page.mjs. */
  withEngine(use) {
    return this.visit(`${this.web}test/support/blank.html`, async (page) => {
      await page.evaluate(async (device) => {
        const [bookend, helpers] = await Promise.all([import("../../dist/index.js"), import("./in_page.mjs")]);
        Object.assign(globalThis, helpers, { bookend, device, engine: await bookend.createEngine({ device }) });
      }, this.device);
      return use(page);
    });
  }

  /** Evaluates a function on such a page. */
  run(inPage, argument) {
    return this.withEngine((page) => page.evaluate(inPage, argument));
  }

  async stop() {
    await this.chrome.close();
    this.server.stop();
  }
}

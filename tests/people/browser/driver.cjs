// Drives one tab of Chromium for tests/people. Each POST to its port is one step, and the answer is the step's result.
// Arguments: its port, and Chromium's path.

const { createServer } = require("node:http");
const { json } = require("node:stream/consumers");
const { chromium } = require("playwright-core");
const axe = require("axe-core");

const [port, executablePath] = process.argv.slice(2);

async function main() {
  const browser = await chromium.launch({
    executablePath,
    timeout: 120_000,
    // The provider's pages name a font on the internet. No name resolves, so nothing leaves this machine.
    args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost", "--no-proxy-server", "--disable-gpu"],
  });
  const context = await browser.newContext({ ignoreHTTPSErrors: true, viewport: { width: 1280, height: 800 } });
  context.setDefaultTimeout(120_000);
  const page = await context.newPage();
  let [requests, complaints, status] = [[], [], 0];
  page.on("request", (request) => requests.push(request.url()));
  page.on("response", (response) => response.request().isNavigationRequest() && (status = response.status()));
  page.on("console", (message) => /Content.Security.Policy/i.test(message.text()) && complaints.push(message.text()));
  page.on("dialog", (dialog) => complaints.push(dialog.message()) && dialog.dismiss());

  // Every page here is a whole document, so a step is over when the next one has loaded.
  const leave = (act) => Promise.all([page.waitForEvent("load"), act()]).then(() => null);
  const control = (name) => page.getByRole("button", { name }).or(page.getByRole("link", { name })).first();
  const steps = {
    open: (url) => page.goto(url).then(() => null),
    click: (name) => leave(() => control(name).click()),
    enter: () => leave(() => page.keyboard.press("Enter")),
    press: (key) => page.keyboard.press(key),
    fill: (selector, text) => page.locator(selector).fill(text),
    unfold: (words) => page.locator("summary", { hasText: words }).click(),
    wait: (selector) => page.locator(selector).first().waitFor().then(() => page.waitForLoadState()),
    count: (selector) => page.locator(selector).count(),
    text: (selector) => page.locator(selector).first().innerText(),
    url: () => page.url(),
    status: () => status,
    cookies: () => context.cookies(),
    forget: () => context.clearCookies(),
    look: async (width, colorScheme) => {
      await page.setViewportSize({ width, height: 800 });
      await page.emulateMedia({ colorScheme });
    },
    overflows: () => page.evaluate(() => document.documentElement.scrollWidth > window.innerWidth),
    // What was fetched, and what the content security policy stopped or a script said, since the last time.
    traffic: () => ({ requests: requests.splice(0), complaints: complaints.splice(0) }),
    axe: async () => {
      await page.evaluate(axe.source);
      const { violations, passes } = await page.evaluate(() => window.axe.run({ preload: false }));
      const faults = violations.map(({ id, impact, nodes }) => `${impact} ${id}: ${nodes[0].html}`);
      return { faults, passes: passes.length };
    },
    screenshot: (path) => page.screenshot({ path, fullPage: true }).then(() => null),
  };

  createServer(async (request, response) => {
    try {
      const [step, ...args] = await json(request);
      response.end(JSON.stringify((await steps[step](...args)) ?? null));
    } catch (error) {
      response.statusCode = 500;
      response.end(`${error.message}\nat ${page.url()}:\n${await page.innerText("body", { timeout: 5000 }).catch(() => "")}`);
    }
  }).listen(Number(port), "127.0.0.1").keepAliveTimeout = 600_000;
}

main();

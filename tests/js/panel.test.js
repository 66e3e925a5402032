// Watching in the panel, in Chromium and on a real sshd.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import path from "node:path";
import { test } from "node:test";

import {
  becomes,
  commands,
  gate,
  hostFor,
  loaded,
  newPage,
  openPanel,
  release,
  runWith,
  scrollTop,
} from "./panel-support.js";
import { eventually } from "./support.js";

const numbers = (first, last) => Array.from({ length: last - first + 1 }, (_, index) => `${first + index}\n`).join("");
const output = async (run) => (await run.locator(".stdout").allTextContents()).join("");
const distanceToEnd = (page) =>
  page.locator("#transcript").evaluate((it) => Math.round(it.scrollHeight - it.scrollTop - it.clientHeight));

test("a command shows as it starts, then its output in colour, then how it ended", async (t) => {
  const host = await hostFor(t);
  const page = await openPanel(t, host);
  await page.getByText("Nothing has run yet").waitFor();

  const progress = `printf '\\033[31mtinted\\033[m\\n 10%%'; ${gate("go")}; printf '\\r100%%\\n'`;
  // The two streams keep no order between them.
  const script = `${progress}; ${gate("fail")}; echo bad >&2; exit 3`;
  const ended = host.json(["exec", "dev", "--cwd", "~/.", "--sh", script], { env: { TOWLINE_OWNER: "agent" } });
  const run = runWith(page, "tinted");
  await becomes(() => output(run), "tinted\n 10%");
  assert.equal(await run.locator(".status").textContent(), "Running");
  assert.match(await run.locator(".facts").innerText(), /^\d\d:\d\d:\d\d\s+dev\s+agent\s+~\/\.\s+r1$/);
  assert.equal(await run.locator(".ink").evaluate((it) => getComputedStyle(it).color), "rgb(192, 38, 45)");
  await page.locator(".place[data-target=dev][data-state=connected]", { hasText: "agent" }).waitFor();

  await release(host, "go");
  await becomes(() => output(run), "tinted\n100%\n");
  await release(host, "fail");
  await ended;
  await becomes(() => run.locator(".status").textContent(), "exit 3");
  assert.equal(await output(run), "tinted\n100%\n");
  assert.equal(await run.locator(".stderr").textContent(), "bad\n");
  assert.match(await run.locator(".duration").textContent(), /^[\d.]+m?s$/);
  await becomes(() => page.getByText("Not recorded").count(), 2);
  assert.doesNotMatch(await page.locator("#runs").textContent(), /touch/);
});

test("markup and escape codes are shown as text, wherever they stand", async (t) => {
  const host = await hostFor(t);
  const markup = `"><img src=x onerror=alert(1)>`;
  await host.sh(`printf '%s\\033]0;endless title\\nafter\\033[2J\\n' '${markup}'`, markup);
  const page = await openPanel(t, host, "&text=onerror");
  await host.sh(`echo '${markup}' >&2`, markup);

  await becomes(() => page.locator(".run .text").allTextContents(), [`${markup}\nafter\n`, `${markup}\n`]);
  await becomes(() => page.locator("#owner option").allTextContents(), ["Any owner", markup]);
  assert.equal(await page.locator("img[src=x]").count(), 0);
  assert.equal(await page.title(), "Towline");
});

test("an edit shows as a diff, and a transfer as progress", async (t) => {
  const host = await hostFor(t, ["--delay", "200ms"]);
  await host.sh("printf 'one\\ntwo\\n' >notes");
  const page = await openPanel(t, host);

  await host.json(["edit", "dev", "notes", "--old", "two", "--new", "<three>"]);
  await becomes(() => page.locator(".diff :is(.removed, .added)").allTextContents(), ["-two\n", "+<three>\n"]);

  // Noted as they happen, since the transfer may end between two looks.
  await page.evaluate(() => {
    const note = () => (window.seen ??= document.querySelector(".transfer progress[max] + span")?.textContent);
    new MutationObserver(note).observe(document.body, { subtree: true, childList: true });
  });
  await writeFile(path.join(host.env.HOME, "big"), randomBytes(12 << 20));
  await host.json(["put", "dev", "big", "big"]);
  await becomes(() => page.locator("[data-kind=put] .status").textContent(), "Done");
  assert.match(await page.evaluate(() => window.seen), / \/ 12 MiB$/);
});

test("long output folds, unfolds line for line, and is copied whole", async (t) => {
  const host = await hostFor(t);
  const page = await openPanel(t, host);
  await host.sh("seq 12000");
  const run = runWith(page, "seq");

  for (const fresh of [false, true]) {
    if (fresh) await page.reload();
    await run.getByText("Show all 12,000 lines").waitFor();
    assert.ok((await run.boundingBox()).height < 400);
    assert.ok((await output(run)).endsWith(numbers(11990, 12000)));
    await run.locator(".fold").click();
    await run.getByText("Fold").waitFor();
    for (let click = 0; await run.locator(".gap").count(); click++) {
      const before = (await output(run)).length;
      await run
        .getByLabel(click % 2 ? "Show what comes next" : "Show what comes before")
        .first()
        .click();
      await eventually(async () => (await output(run)).length > before);
    }
    assert.equal(await output(run), numbers(1, 12000));
  }

  await run.locator(".chunks").evaluate((it) => getSelection().selectAllChildren(it));
  assert.equal(await page.evaluate(() => String(getSelection()).trim()), numbers(1, 12000).trim());

  await run.getByLabel("Copy output").click();
  await becomes(() => page.evaluate(() => navigator.clipboard.readText()), numbers(1, 12000));
});

test("a flood leaves a small page that shows its end, and says what the history did not keep", async (t) => {
  const host = await hostFor(t);
  await host.configure(`[history]\nmax_run = "64KiB"`);
  const page = await openPanel(t, host);

  await host.towline(["exec", "dev", "--sh", "yes 'a line of a flood' | head -c 20M; printf '\\nthe %s\\n' end"]);

  const run = runWith(page, "flood");
  await run.getByText("the end").waitFor();
  assert.ok((await run.textContent()).length < 100_000);
  await run.locator(".fold").click();
  await run.getByText(/MiB not kept/).waitFor();
});

test("it follows the end only while the reader is there", async (t) => {
  const host = await hostFor(t);
  for (let index = 0; index < 26; index++) await host.sh(`echo run ${index}`);
  const page = await openPanel(t, host);
  await host.sh("seq 10; echo first");
  await runWith(page, "first").getByText("exit 0").waitFor();
  await becomes(() => distanceToEnd(page), 0);

  await page.locator("#transcript").evaluate((it) => (it.scrollTop -= 400));
  const top = await scrollTop(page);
  await host.sh("seq 10; echo second");
  await runWith(page, "second").getByText("exit 0").waitFor();
  assert.equal(await scrollTop(page), top);

  await page.locator("#transcript").evaluate((it) => (it.scrollTop = 0));
  await becomes(async () => (await commands(page)).length, 28);
  assert.ok(await runWith(page, "echo run 6").evaluate((it) => Math.abs(it.getBoundingClientRect().top - 130) < 40));

  await page.getByRole("button", { name: "Jump to latest" }).click();
  await host.sh("seq 10; echo third");
  await runWith(page, "third").getByText("exit 0").waitFor();
  await becomes(() => distanceToEnd(page), 0);
});

test("the transcript narrows by place, text, failure and owner, for new runs too", async (t) => {
  const host = await hostFor(t, ["--also", "other"]);
  await host.sh("echo one", "ann");
  await host.sh("false", "ben");
  await host.sh("printf 'nee%s' dle", "ben", "other");
  const page = await openPanel(t, host);

  await page.locator(".place[data-target=other]").click();
  await becomes(() => commands(page), ["printf 'nee%s' dle"]);
  await page.getByRole("button", { name: "All activity" }).click();
  await page.getByLabel("Owner").selectOption("ann");
  await becomes(() => commands(page), ["echo one"]);
  await page.getByLabel("Owner").selectOption("");

  await page.getByRole("button", { name: "Failed" }).click();
  await becomes(() => commands(page), ["false"]);
  await host.sh("true");
  await host.sh("echo why; exit 2");
  await becomes(() => commands(page), ["false", "echo why; exit 2"]);
  assert.equal(await output(runWith(page, "why")), "why\n");

  await page.getByRole("searchbox").fill("NEEDLE");
  await page.getByText("No runs match").waitFor();
  await page.getByRole("button", { name: "All", exact: true }).click();
  await becomes(() => commands(page), ["printf 'nee%s' dle"]);
  await host.sh("echo hay");
  await host.sh("printf 'need%s' le");
  await becomes(() => commands(page), ["printf 'nee%s' dle", "printf 'need%s' le"]);

  await page.reload();
  await becomes(() => commands(page), ["printf 'nee%s' dle", "printf 'need%s' le"]);
  assert.equal(await page.getByRole("searchbox").inputValue(), "NEEDLE");
});

test("a reload in the middle of a run loses no line and repeats none", async (t) => {
  const host = await hostFor(t);
  const page = await openPanel(t, host);
  const ended = host.sh(`for n in $(seq 300); do printf $n; sleep 0.005; echo; done; ${gate("go")}`);
  const run = runWith(page, "seq 300");
  await run.locator(".stdout").first().waitFor();

  await page.reload();
  await eventually(async () => (await output(run)).endsWith("300\n"));
  await run.locator(".fold").click();

  await becomes(() => output(run), numbers(1, 300));
  await release(host, "go");
  await ended;
});

test("an open page comes back by itself after the daemon is stopped or killed", async (t) => {
  const host = await hostFor(t);
  await host.sh("echo before");
  const page = await openPanel(t, host);

  await host.json(["daemon", "stop"]);
  await page.getByText("The daemon is not running").waitFor();
  assert.equal((await host.json(["daemon", "status"])).running, false);
  await host.sh("echo between");
  await becomes(() => commands(page), ["echo before", "echo between"]);

  const cut = host.sh("echo begun; sleep 30");
  await runWith(page, "sleep").locator(".stdout").waitFor();
  await host.json(["history"]);
  process.kill((await host.json(["daemon", "status"])).pid, "SIGKILL");
  await cut;
  await host.sh("echo after");
  await becomes(() => page.locator(".run .status").allTextContents(), ["exit 0", "exit 0", "Lost", "exit 0"]);
  assert.equal(await page.locator("#offline").isVisible(), false);

  await page.reload();
  await becomes(async () => (await commands(page)).length, 4);
});

test("a used link shows nothing, and a program that takes the port is not given the token", async (t) => {
  const host = await hostFor(t);
  await host.sh("echo private");
  const { url, port } = await host.json(["panel", "--no-open"]);
  const [page, late] = [await newPage(t), await newPage(t)];
  await page.goto(url);
  await loaded(page);
  assert.doesNotMatch(page.url(), /code/);

  await late.goto(url);
  await late.getByText("This link is no longer valid").waitFor();
  assert.doesNotMatch(await late.content(), /echo private/);
  await late.goto((await host.json(["panel", "--no-open"])).url);
  await becomes(() => commands(late), ["echo private"]);

  await host.json(["daemon", "stop"]);
  await page.getByText("The daemon is not running").waitFor();
  const seen = [];
  const stranger = createServer((request, response) => {
    seen.push(request.url + JSON.stringify(request.headers));
    response.end(JSON.stringify({ ok: true, proofs: ["made up"] }));
  });
  t.after(() => stranger.close());
  await eventually(() => once(stranger.listen(port, "127.0.0.1"), "listening"));
  await page.getByText("This link is no longer valid").waitFor();
  assert.doesNotMatch(seen.join(), /token|session/);
});

test("an open page does not come back past a service worker that was left on its port", async (t) => {
  const host = await hostFor(t);
  const page = await openPanel(t, host);
  const { origin, port } = new URL(page.url());

  await host.json(["daemon", "stop"]);
  const stranger = createServer(({ method, url }, response) => {
    const type = url === "/worker.js" ? "text/javascript" : "text/html";
    response.writeHead(method === "POST" ? 502 : 200, { "content-type": type, connection: "close" }).end(";");
  });
  t.after(() => stranger.close());
  await eventually(() => once(stranger.listen(port, "127.0.0.1"), "listening"));
  const other = await page.context().newPage();
  await other.goto(origin);
  await other.evaluate("navigator.serviceWorker.register('worker.js').then(() => navigator.serviceWorker.ready)");
  stranger.close().closeAllConnections();
  await host.sh("true");

  await page.getByText("This link is no longer valid").waitFor();
  assert.equal((await fetch(origin)).status, 200);
});

test("a page that is served on the port while no daemon runs finds nothing of use in the tab", async (t) => {
  const host = await hostFor(t);
  await host.sh("true");
  const page = await openPanel(t, host, "&target=dev");
  const { origin, port } = new URL(page.url());
  await page.getByLabel("Run a command").fill("an unsent secret");
  await page.reload();
  await becomes(() => page.getByLabel("Run a command").inputValue(), "an unsent secret");

  await host.json(["daemon", "stop"]);
  const stranger = createServer((request, response) => response.setHeader("connection", "close").end("hello"));
  t.after(() => stranger.close());
  await page.goto("about:blank");
  await eventually(() => once(stranger.listen(port, "127.0.0.1"), "listening"));
  await page.goto(origin);
  const found = await page.evaluate(() => [localStorage, sessionStorage].flatMap(Object.values));
  stranger.close().closeAllConnections();
  await host.sh("true");

  assert.equal(found.length, 2);
  assert.doesNotMatch(found.join(), /secret/);
  for (const code of found.filter((value) => /^\w+$/.test(value))) {
    const headers = { "content-type": "application/json", "x-towline-token": code };
    for (const name of ["session", "runs"]) {
      const answer = await fetch(`${origin}/api/${name}`, { method: "POST", headers, body: JSON.stringify({ code }) });
      assert.equal(answer.status, 401);
    }
  }
});

test("the keyboard reaches runs, search and places", async (t) => {
  const host = await hostFor(t);
  await host.sh("seq 50");
  await host.sh("exit 1");
  const page = await openPanel(t, host);
  await page.locator(".place[data-target=dev]").waitFor();

  for (const key of ["k", "k", "Enter"]) await page.keyboard.press(key);
  await becomes(() => output(runWith(page, "seq")), numbers(1, 50));
  await page.keyboard.press("f");
  await becomes(() => commands(page), ["exit 1"]);
  for (const key of ["f", "]", "/", "s", "e", "q"]) await page.keyboard.press(key);
  await becomes(() => commands(page), ["seq 50"]);
  assert.equal(await page.locator("h1#place-name").textContent(), "dev");
  for (const key of ["Escape", "?"]) await page.keyboard.press(key);
  await page.getByRole("dialog").getByText("Show only failures").waitFor();
});

test("it fits 360 px, and follows the browser's theme and language until the reader chooses", async (t) => {
  const host = await hostFor(t);
  await host.sh(`echo ${"long".repeat(60)}`, "an-owner-with-a-very-long-name-".repeat(3));
  const options = { viewport: { width: 360, height: 640 }, locale: "zh-CN", colorScheme: "dark" };
  const page = await openPanel(t, host, "", options);
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  await page.locator("#composer").waitFor();

  assert.equal(await page.locator(".status").textContent(), "退出码 0");
  assert.equal(await background(), "rgb(15, 18, 23)");
  const sticksOut = () =>
    [...document.querySelectorAll("main *")]
      .filter((it) => it.getBoundingClientRect().right > 360)
      .map((it) => it.className);
  assert.deepEqual(await page.evaluate(sticksOut), []);
  const unnamed = () =>
    [...document.querySelectorAll("[data-t]")].filter((it) => it.textContent === it.dataset.t).length;
  assert.equal(await page.evaluate(unnamed), 0);

  await page.locator("#heading").getByLabel("目标与终端").click();
  await page.getByText("English").click();
  await page.getByLabel("Switch theme").click();
  await page.reload();
  await becomes(() => page.locator(".status").textContent(), "exit 0");
  assert.equal(await background(), "rgb(255, 255, 255)");
});

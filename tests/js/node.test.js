import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import path from "node:path";
import { PassThrough } from "node:stream";
import { after, before, test } from "node:test";

import * as towline from "../../integrations/node/index.js";
import { eventually, run, startHost } from "./support.js";

const { sshClose, sshExec, sshOpen, sshShellKill, sshShellOpen, sshShellRead, sshShellSend } = towline;
let host;

before(async () => {
  host = await startHost();
  Object.assign(process.env, host.env);
});
after(() => host.stop());

test("open, exec and close give the --json objects", async () => {
  assert.equal((await sshOpen("dev", { persist: 60_000 })).ok, true);

  const result = await sshExec("dev", ["sh", "-c", 'cat; echo "$PWD $V $1" >&2; exit 3', "sh", "-n 'x'"], {
    cwd: "/",
    env: { V: "a=b\nc" },
    stdin: Buffer.from([0xff, 0x00]),
  });

  assert.partialDeepStrictEqual(result, { ok: false, transportOk: true, code: 3, stdoutBase64: "/wA=" });
  assert.equal(result.stderr, "/ a=b\nc -n 'x'\n");
  assert.partialDeepStrictEqual(await sshClose("dev"), { ok: true, closed: 1 });
});

test("a timeout and an abort stop the command, whose variables no argument list shows", async () => {
  assert.partialDeepStrictEqual(await sshExec("dev", ["true"]), { ok: true });
  assert.partialDeepStrictEqual(await sshExec("dev", ["sleep", "300"], { timeout: 1500 }), { outcome: "timeout", stopped: true });

  const abort = new AbortController();
  const running = sshExec("dev", ["sh", "-c", "touch begun; sleep 300"], { env: { T: "t0p-s3cret" }, signal: abort.signal });
  await eventually(() => existsSync(path.join(host.home, "begun")));
  assert.doesNotMatch((await run("ps", ["-eww", "-o", "args"])).stdout, /t0p-s3cret/);
  abort.abort();

  assert.partialDeepStrictEqual(await running, { outcome: "cancelled", stopped: true });
});

test("a stream that fails is not taken for the whole input", async () => {
  const stdin = new PassThrough();
  const running = sshExec("dev", ["sh", "-c", "head -c 4 >/dev/null; touch half; cat; touch whole"], { stdin });
  stdin.write("half");
  await eventually(() => existsSync(path.join(host.home, "half")));

  stdin.destroy(new Error("the source broke"));

  assert.equal((await running).outcome, "cancelled");
  assert.equal(existsSync(path.join(host.home, "whole")), false);
});

test("a stream that closes before its end stops the command", { timeout: 60_000 }, async () => {
  const stdin = new PassThrough();
  const running = sshExec("dev", ["sh", "-c", "head -c 4 >/dev/null; touch part; cat; touch all"], { stdin });
  stdin.write("part");
  await eventually(() => existsSync(path.join(host.home, "part")));

  stdin.destroy();

  assert.equal((await running).outcome, "cancelled");
  assert.equal(existsSync(path.join(host.home, "all")), false);
  assert.equal((await sshExec("dev", ["cat"], { stdin })).error.code, "invalid_argument");
});

test("a shell is driven by send, read and kill", async () => {
  assert.equal((await sshShellOpen("dev/app")).ok, true);

  await sshShellSend("dev/app", "echo -n $((6 * 7))", { waitFor: "42" });

  assert.match((await sshShellRead("dev/app")).screen, /^42/m);
  assert.equal((await sshShellKill("dev/app")).ok, true);
  assert.equal((await sshShellRead("dev/app")).error.code, "not_found");
});

test("bad input is a failure that names the cause", async () => {
  for (const result of [
    await sshExec("dev", "ls -l"),
    await sshExec("--sh=id", ["x"]),
    await sshExec("dev", ["a\0b"]),
    await sshExec("dev", ["true"], { timeout: "soon" }),
    await sshExec("dev", ["cat"], { stdin: { not: "text" } }),
  ]) {
    assert.partialDeepStrictEqual(result, { ok: false, error: { code: "invalid_argument" } });
  }
  process.env.TOWLINE_BIN = "/nonexistent/towline";
  assert.match((await sshOpen("dev")).error.hint, /TOWLINE_BIN/);
  delete process.env.TOWLINE_BIN;
});

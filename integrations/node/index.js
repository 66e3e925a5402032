// Towline for Node. Each function runs the `towline` binary (TOWLINE_BIN, or the one on PATH) and
// resolves to the object that its `--json` prints. A failure is `{ok: false, error}`, never a rejection.

import { spawn } from "node:child_process";
import { Readable, finished } from "node:stream";

/**
 * @typedef {{code: string, message: string, hint: string | null}} TowlineError
 * @typedef {{ok: false, error: TowlineError}} Failure
 * @typedef {number | string} Duration Milliseconds, or text such as "30s".
 */

/**
 * @typedef {object} RunResult
 * @property {string | null} id
 * @property {string} target
 * @property {boolean} ok The command's verdict.
 * @property {boolean} transportOk The connection's verdict.
 * @property {"exited" | "running" | "waiting_input" | "timeout" | "cancelled" | "not_started" | "lost"} outcome
 *   `not_started` is safe to retry; `lost` may have run.
 * @property {number | null} code
 * @property {string | null} signal
 * @property {string} stdout
 * @property {string} stderr
 * @property {string} [stdoutBase64] The exact bytes, where they are not UTF-8.
 * @property {string} [stderrBase64]
 * @property {number} stdoutBytes
 * @property {number} stderrBytes
 * @property {boolean} truncated
 * @property {number} durationMs
 * @property {boolean} [stopped] After a timeout or a cancellation, whether its end was confirmed.
 * @property {boolean} [background]
 * @property {TowlineError} [error]
 * @property {string} [hint]
 */

/**
 * @typedef {object} ExecOptions
 * @property {string} [cwd]
 * @property {Record<string, string>} [env] The values appear in no argument list, here or on the host.
 * @property {string | Uint8Array | Readable} [stdin] Without it, stdin is at end of file.
 * @property {Duration} [timeout]
 * @property {AbortSignal} [signal] Stops the command; the result then says `cancelled`.
 */

/** @typedef {{ok: true, screen: string} & Record<string, unknown>} Screen */

/**
 * Logs in, unless a link is open already.
 * @param {string} target
 * @param {{persist?: Duration}} [options]
 * @returns {Promise<{ok: true, target: string, reused: boolean} | Failure>}
 */
export function sshOpen(target, { persist } = {}) {
  return call(["open", ...flag("persist", duration(persist)), "--", target]);
}

/**
 * Runs a program, whose arguments arrive exactly as given. For a script, use `["sh", "-c", script]`.
 * @param {string} target
 * @param {string[]} argv
 * @param {ExecOptions} [options]
 * @returns {Promise<RunResult | Failure>}
 */
export async function sshExec(target, argv, { cwd, env = {}, stdin, timeout, signal } = {}) {
  if (typeof target !== "string" || target.startsWith("-")) return failure("invalid_argument", "that is not a target");
  if (!Array.isArray(argv)) return failure("invalid_argument", "argv is an array: the program, then its arguments");
  if (!isInput(stdin)) return failure("invalid_argument", "stdin is text, bytes or a Node stream that can still be read");
  const variables = Object.entries(env).map(([name, value], index) => ({ name, value, local: `TOWLINE_ENV_${index}` }));
  const args = [
    ["exec", target],
    flag("cwd", cwd),
    flag("timeout", duration(timeout)),
    variables.flatMap(({ name, local }) => flag("env-from", `${name}=${local}`)),
    stdin === undefined ? [] : ["--stdin"],
    ["--", ...argv],
  ];
  return call(args.flat(), { stdin, signal, env: Object.fromEntries(variables.map(({ local, value }) => [local, value])) });
}

/**
 * Stops the link's runs and closes it.
 * @param {string} target
 * @returns {Promise<{ok: true, closed: number} | Failure>}
 */
export function sshClose(target) {
  return call(["close", "--", target]);
}

/**
 * Opens a shell, in tmux unless told otherwise, or finds the one of that name.
 * @param {string} shell `TARGET/NAME`
 * @param {{tmux?: boolean}} [options]
 * @returns {Promise<({ok: true} & Record<string, unknown>) | Failure>}
 */
export function sshShellOpen(shell, { tmux = true } = {}) {
  return call(["shell", "open", ...(tmux ? [] : ["--no-tmux"]), "--", shell]);
}

/**
 * Types text, Enter and then keys into a shell, and gives its screen.
 * @param {string} shell `TARGET/NAME`
 * @param {string} [text]
 * @param {{enter?: boolean, keys?: string[], waitFor?: string}} [options] Keys are names such as "C-c"; `waitFor` is a pattern.
 * @returns {Promise<Screen | Failure>}
 */
export function sshShellSend(shell, text, { enter = true, keys = [], waitFor } = {}) {
  const flags = [enter ? [] : ["--no-enter"], keys.flatMap((key) => flag("key", key)), flag("for", waitFor)];
  return call(["shell", "send", ...flags.flat(), "--", shell, ...(text === undefined ? [] : [text])]);
}

/**
 * @param {string} shell `TARGET/NAME`
 * @param {{lines?: number}} [options] How many lines, counting back into the scrollback.
 * @returns {Promise<Screen | Failure>}
 */
export function sshShellRead(shell, { lines } = {}) {
  return call(["shell", "read", ...flag("lines", lines), "--", shell]);
}

/**
 * @param {string} shell `TARGET/NAME`
 * @returns {Promise<{ok: true} | Failure>}
 */
export function sshShellKill(shell) {
  return call(["shell", "kill", "--", shell]);
}

/**
 * @param {string} name
 * @param {string | number | undefined} value
 */
function flag(name, value) {
  return value === undefined ? [] : [`--${name}=${value}`];
}

/**
 * A stream that has been read to its end would pass for empty input.
 * @param {unknown} stdin
 */
function isInput(stdin) {
  if (stdin instanceof Readable) return stdin.readable;
  return typeof (stdin ?? "") === "string" || ArrayBuffer.isView(stdin);
}

/** @param {Duration | undefined} value */
function duration(value) {
  return typeof value === "number" ? `${Math.ceil(value)}ms` : value;
}

/**
 * @param {string} code
 * @param {string} message
 * @param {string | null} [hint]
 * @returns {Failure}
 */
function failure(code, message, hint = null) {
  return { ok: false, error: { code, message, hint } };
}

/**
 * @param {string[]} args
 * @param {Pick<ExecOptions, "stdin" | "signal" | "env">} [options]
 * @returns {Promise<any>}
 */
function call(args, { stdin, signal, env } = {}) {
  if (signal?.aborted) return Promise.resolve(failure("cancelled", "cancelled before it started"));
  const binary = process.env.TOWLINE_BIN || "towline";
  return new Promise((resolve) => {
    /** @type {import("node:child_process").ChildProcessWithoutNullStreams} */
    let child;
    try {
      child = spawn(binary, ["--json", ...args], { env: { ...process.env, ...env } });
    } catch (cause) {
      // Node's own message would quote the value, which may be a secret.
      const tooLong = /** @type {NodeJS.ErrnoException} */ (cause).code === "E2BIG";
      const [code, why] = tooLong ? ["too_large", "is too long"] : ["invalid_argument", "holds a NUL or is not text"];
      return resolve(failure(code, `an argument or a variable ${why}`, "send such data as stdin"));
    }
    const stop = () => child.kill("SIGINT");
    signal?.addEventListener("abort", stop, { once: true });
    // The command need not read all of its input.
    child.stdin.on("error", () => {});
    // A stream that fails or closes early leaves stdin open, so that the command never takes a part for the whole.
    if (stdin instanceof Readable) {
      finished(stdin, { writable: false }, (early) => early && stop());
      stdin.pipe(child.stdin);
    } else child.stdin.end(stdin);

    let [stdout, stderr] = ["", ""];
    child.stdout.setEncoding("utf8").on("data", (text) => (stdout += text));
    child.stderr.setEncoding("utf8").on("data", (text) => (stderr += text));
    child.on("error", (cause) => {
      resolve(failure("daemon_failed", `cannot run ${binary}: ${cause.message}`, "put towline on PATH, or set TOWLINE_BIN"));
    });
    child.on("close", (status, killedBy) => {
      signal?.removeEventListener("abort", stop);
      try {
        resolve(JSON.parse(stdout));
      } catch {
        const message = `towline ended (${killedBy ?? status}) with no result, so the request may have run. ${stderr}`;
        resolve(failure(signal?.aborted ? "cancelled" : "link_lost", message.trim()));
      }
    });
  });
}

// Finding and running the towline binary, which speaks one JSON object a line.

import { spawn } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";

/** How much of its stderr is kept, to say why it ended. */
const LAST_WORDS = 2000;

/** @param {unknown} error */
export const describe = (error) => (error instanceof Error ? error.message : String(error));

/**
 * DSH's own logger has no outlet by default.
 * @param {string} what
 * @param {unknown} [why]
 */
export function warn(what, why) {
  console.error(`towline: ${what}${why ? `: ${describe(why)}` : ""}`);
}

/**
 * `towline setup dsh` leaves its own path beside the plugin, since a desktop app's PATH is short.
 * @param {string} [chosen]
 */
export function findBinary(chosen) {
  const note = new URL("../binary", import.meta.url);
  const noted = existsSync(note) ? readFileSync(note, "utf8") : "";
  return chosen || process.env.TOWLINE_BIN || (existsSync(noted) ? noted : "towline");
}

/**
 * @param {string} binary
 * @param {string[]} args
 */
export function start(binary, args) {
  const child = spawn(binary, args);
  let said = "";
  child.stderr.setEncoding("utf8").on("data", (text) => (said = (said + text).slice(-LAST_WORDS)));
  // `ended` reports the cause of a broken pipe.
  child.stdin.on("error", () => {});
  /** @type {Promise<Error>} */
  const ended = new Promise((resolve) => {
    const next = "install Towline, then run `towline setup dsh` or set the plugin's `binary`, and restart DSH";
    child.on("error", (error) => resolve(new Error(`cannot run ${binary} (${error.message}); ${next}`)));
    child.on("close", (code, signal) => resolve(new Error(`${binary} ended (${signal ?? code}) ${said}`.trim())));
  });
  const send = (/** @type {unknown} */ message) => void child.stdin.write(`${JSON.stringify(message)}\n`);
  return { child, messages: parse(child.stdout.setEncoding("utf8")), ended, send };
}

/**
 * Not readline, which also ends a line at U+2028, and JSON may hold that.
 * @param {AsyncIterable<string>} output
 * @returns {AsyncGenerator<any, void>}
 */
async function* parse(output) {
  let begun = "";
  for await (const text of output) {
    const lines = text.split("\n");
    lines[0] = begun + lines[0];
    begun = lines.pop() ?? "";
    for (const line of lines) yield JSON.parse(line);
  }
}

/**
 * Runs a verb to its end, and gives its `--json` object.
 * @param {string} binary
 * @param {string[]} args
 */
export async function ask(binary, args) {
  const { child, messages, ended } = start(binary, [...args, "--json"]);
  child.stdin.end();
  const { value: reply } = await messages.next();
  if (!reply) throw await ended;
  if (!reply.ok) throw new Error([reply.error.message, reply.error.hint].filter(Boolean).join("; "));
  return reply;
}

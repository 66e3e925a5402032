// Talking to the daemon: getting a token, keeping it from strangers, and the two shapes of answer.

import { memory } from "./dom.js";
import { readLines } from "./explain.js";
import { label } from "./labels.js";
import { parameter, setParameters } from "./view.js";

/** This page has no access, and asking again will not help. */
export class Locked extends Error {}

// While no daemon runs, another user can serve a page on this port, which can read the tab's storage.
/** It ends with the daemon, so it may be stored. */
let token = memory.get("sessionStorage", "token");
/** Gets a token from the next daemon, so it is never stored. @type {string | null} */
let key = null;
/** False from when the daemon was lost until whoever answers has shown that it knows the key. */
let trusted = true;
/** @type {(done: null) => void} */
let announce;
const signedIn = new Promise((resolve) => (announce = resolve));

/** @param {string} name @param {unknown} body @param {RequestInit} [options] */
async function post(name, body, options = {}) {
  const headers = { "content-type": "application/json", ...options.headers };
  let response;
  try {
    response = await fetch(`api/${name}`, { ...options, method: "POST", headers, body: JSON.stringify(body) });
  } catch (cause) {
    if (options.signal?.aborted) throw cause;
    distrust();
    throw new Error(label("unreachable"), { cause });
  }
  if (response.status === 401 || response.status === 403) throw new Locked(label("locked"));
  if (response.status === 413) throw new Error(label("tooLong"));
  if (!response.ok) throw new Error(response.status >= 500 ? label("unreachable") : await response.text());
  return response;
}

/** @param {string} code A link's code, the token or the key. */
async function enter(code) {
  const access = await (await post("session", { code })).json();
  [token, key, trusted] = [String(access.token), String(access.key), true];
  memory.set("sessionStorage", "token", token);
}

/** Gets a token and a key, for the code in the page's address or else for the stored token. */
export async function signIn() {
  const code = parameter("code");
  if (code) {
    await enter(code).catch((error) => {
      // A frame that is loaded again has a spent code, and still has its token.
      if (!(error instanceof Locked)) throw error;
    });
    setParameters({ code: null });
  }
  if (token && !key && trusted) await enter(token);
  announce(null);
}

export function distrust() {
  trusted = false;
}

/** @param {string} text */
const digest = (text) => crypto.subtle.digest("SHA-256", new TextEncoder().encode(text));

/** @param {string} text */
const sha256 = async (text) =>
  Array.from(new Uint8Array(await digest(text)), (byte) => byte.toString(16).padStart(2, "0")).join("");

/** Gets a token from the daemon that has followed the one that was lost. @param {AbortSignal} [signal] */
async function comeBack(signal) {
  if (!key) throw new Locked(label("locked"));
  // Loopback always has `subtle`. Any other address is a proxy's, and the proxy is who gets the key.
  if (crypto.subtle) {
    const nonce = crypto.randomUUID();
    const { proofs } = await (await post("proof", { nonce }, { signal })).json();
    // We install no worker. One that a stranger's page has left on our port would see every request.
    const watched = location.pathname === "/" && (await navigator.serviceWorker?.getRegistration());
    if (watched || !proofs?.includes(await sha256(`${nonce}:${await sha256(key)}`))) throw new Locked(label("locked"));
  }
  await enter(key);
}

/** @param {string} name @param {unknown} body @param {AbortSignal} [signal] */
async function request(name, body, signal) {
  const send = () => post(name, body, { signal, headers: token ? { "x-towline-token": token } : {} });
  if (!token) return send();
  if (trusted) {
    try {
      return await send();
    } catch (error) {
      // The daemon may have been replaced unnoticed. What it refused, it has not done.
      if (!(error instanceof Locked)) throw error;
    }
  }
  await comeBack(signal);
  return send();
}

/** None where a proxy holds the token, or has an address of its own that no stranger can take. */
async function cipher() {
  await signedIn;
  if (!key || !crypto.subtle) return null;
  return crypto.subtle.importKey("raw", await digest(`seal:${key}`), "AES-GCM", false, ["encrypt", "decrypt"]);
}

/** Stores what the reader has typed, so that only a holder of the key can read it. @param {string} text */
export async function keepDraft(text) {
  const [secret, iv] = [await cipher(), crypto.getRandomValues(new Uint8Array(12))];
  const sealed = secret && (await crypto.subtle.encrypt({ name: "AES-GCM", iv }, secret, new TextEncoder().encode(text)));
  memory.set("sessionStorage", "draft", sealed ? String([...iv, ...new Uint8Array(sealed)]) : text);
}

/** What `keepDraft` stored, unless that was under another key. */
export async function keptDraft() {
  const kept = memory.get("sessionStorage", "draft") ?? "";
  const secret = await cipher();
  if (!secret) return kept;
  const bytes = Uint8Array.from(kept.split(","), Number);
  const opened = crypto.subtle.decrypt({ name: "AES-GCM", iv: bytes.slice(0, 12) }, secret, bytes.slice(12));
  return new TextDecoder().decode(await opened.catch(() => undefined));
}

/**
 * Makes a request and gives its value. A failure is thrown, with its `code` and `hint`.
 * @param {string} name @param {unknown} body @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function call(name, body, signal) {
  const { ok, value, error } = await (await request(name, body, signal)).json();
  if (!ok) throw Object.assign(new Error(), error);
  return value;
}

/**
 * Makes a request whose answer is a stream, and gives its objects in the batches in which they arrive.
 * @param {string} name @param {unknown} body @param {AbortSignal} signal
 */
export async function* stream(name, body, signal) {
  yield* readLines(await request(name, body, signal));
}

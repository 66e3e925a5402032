// The command input. It recalls what was typed in this tab, and the commands in the transcript.

import { call, keepDraft, keptDraft } from "./api.js";
import { act, all, attempt, one } from "./dom.js";
import { translate } from "./labels.js";
import { current, places } from "./places.js";
import { onView, view } from "./view.js";

const form = /** @type {HTMLFormElement} */ (one("#composer"));
const input = /** @type {HTMLTextAreaElement} */ (one("#command"));
const runOn = /** @type {HTMLSelectElement} */ (one("#run-on"));
/** The server cuts a command in the transcript to about this length, and half a command must not be run. */
const LONGEST_RECALLED = 4000;

/** @type {string[]} */
const typed = [];
/** While the reader steps through earlier commands: those, then their draft. @type {string[]} */
let recalled = [];
let position = 0;

/** @param {string} text */
function write(text) {
  input.value = text;
  input.rows = Math.min(8, text.split("\n").length);
  keepDraft(text);
}

/** @param {1 | -1} by */
function recall(by) {
  if (!recalled.length) {
    const shown = all(".run[data-recall] .command").map((command) => command.textContent);
    const newestFirst = [...shown.filter((text) => text.length < LONGEST_RECALLED), ...typed].reverse();
    recalled = [...[...new Set(newestFirst)].reverse(), input.value];
    position = recalled.length - 1;
  }
  position = Math.max(0, Math.min(recalled.length - 1, position + by));
  write(recalled[position]);
}

export function showComposer() {
  const { target, shell } = view();
  const chosen = runOn.value;
  const targets = places().flatMap(({ dataset }) => (dataset.target && !dataset.shell ? [dataset.target] : []));
  // The list's order changes as links open, and the choice must not change with it.
  const names = [...new Set(chosen ? [chosen, ...targets] : targets)];
  if (String(names.toSorted()) !== String([...runOn.options].map(({ value }) => value))) {
    runOn.replaceChildren(...names.toSorted().map((name) => new Option(name, name)));
    runOn.value = names[0] ?? "";
  }
  runOn.hidden = !!target;
  // An answer that was typed here by mistake, perhaps a password, would be recorded and then run.
  input.readOnly = ["waiting_input", "busy"].includes(current()?.dataset.state ?? "");
  input.dataset.tPlaceholder = input.readOnly ? "useTerminal" : "typeCommand";
  translate(form);
  form.hidden = shell ? !current()?.dataset.id : !target && !names.length;
}

form.onsubmit = (event) => {
  event.preventDefault();
  const script = input.value;
  const shell = view().shell ? current()?.dataset.id : null;
  if (!script.trim() || input.readOnly || shell === undefined) return;
  typed.push(script);
  recalled = [];
  write("");
  act("latest");
  attempt(() => call("run", { target: view().target ?? runOn.value, shell, script }));
};

input.oninput = () => {
  recalled = [];
  write(input.value);
};

input.onkeydown = (event) => {
  const { value, selectionStart, selectionEnd } = input;
  if (event.isComposing || event.shiftKey) return;
  if (event.key === "Enter") form.requestSubmit();
  else if (event.key === "ArrowUp" && !value.slice(0, selectionStart).includes("\n")) recall(-1);
  else if (event.key === "ArrowDown" && !value.slice(selectionEnd).includes("\n")) recall(1);
  else return;
  event.preventDefault();
};

keptDraft().then((draft) => input.value || write(draft));
onView(() => {
  recalled = [];
  showComposer();
});

// The job form's files. Those that are dropped go up at once; the form carries only their addresses.

import { tar } from "./tar.js";
import { Transfer } from "./transfer.js";

const form = document.getElementById("job-form");
const zone = document.getElementById("drop");
const address = document.getElementById("address");
const submit = document.getElementById("submit");
const note = document.getElementById("submit-note");
const rules = JSON.parse(document.getElementById("upload-rules").textContent);
// Large, of no use on another machine, and made again by the tools that own them.
const LEFT_OUT = new Set([".git", ".venv", "__pycache__", "node_modules"]);

const rows = [];
let submitWhenDone = null; // The button that was pressed while files were still going up.

const archiveSuffix = (name) => rules.archives.find((end) => name.toLowerCase().endsWith(end));
const failed = () => rows.some((row) => row.problem);
const uploading = () => rows.some((row) => !row.uri && !row.problem);

function sizeInWords(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 3);
  return `${+(bytes / 1024 ** power).toFixed(1)} ${["bytes", "KB", "MB", "GB"][power]}`;
}

function sync() {
  const done = rows.filter((row) => row.uri);
  const entries = done.map((row) => ({ source: row.uri, target: row.target || ".", mode: row.mode }));
  form.elements.files.value = JSON.stringify(entries);
  form.elements.attached.value = JSON.stringify(done, ["uri", "name", "detail", "target", "mode"]);
  form.dispatchEvent(new Event("input"));
  if (!submitWhenDone || uploading()) return;
  form.requestSubmit(submitWhenDone);
}

function show(row) {
  const part = (selector) => row.element.querySelector(selector);
  part(".name").textContent = row.name;
  part(".size").textContent = row.detail ?? "";
  part(".problem").textContent = row.problem ?? "";
  part("progress").hidden = Boolean(row.uri || row.problem);
  part(".target").hidden = part(".mode").hidden = !row.uri;
  sync();
}

function addRow(row) {
  row.element = document.getElementById("attachment").content.firstElementChild.cloneNode(true);
  row.element.querySelector("progress").ariaLabel = `Uploading ${row.name}`;
  const target = row.element.querySelector("input");
  target.value = row.target;
  target.addEventListener("input", () => {
    row.target = target.value.trim();
    sync();
  });
  const mode = row.element.querySelector(".mode");
  mode.ariaLabel = `Mode of ${row.name}`;
  mode.value = row.mode;
  mode.addEventListener("change", () => {
    row.mode = mode.value;
    sync();
  });
  row.element.querySelector("button").addEventListener("click", () => {
    row.transfer?.discard();
    removeRow(row);
  });
  document.getElementById("attachments").append(row.element);
  rows.push(row);
  show(row);
  return row;
}

function removeRow(row) {
  row.transfer?.stop();
  row.element.remove();
  rows.splice(rows.indexOf(row), 1);
  note.textContent = "";
  submitWhenDone = null;
  sync();
}

function fail(row, problem) {
  row.problem = problem;
  show(row);
}

/** `files` are those that the blob is made of, each as {path, file}. */
async function send(row, blob, name, files) {
  if (!rows.includes(row)) return;
  const detail = (row.detail = [sizeInWords(blob.size), row.detail].filter(Boolean).join(", "));
  if (blob.size > rules.maxBytes) return fail(row, rules.tooLarge);
  row.transfer = new Transfer(blob, name, files, {
    ...zone.dataset,
    token: form.elements.csrfmiddlewaretoken.value,
    onProgress: (part) => (row.element.querySelector("progress").value = part),
    onNote: (text) => (row.element.querySelector(".size").textContent = `${detail}${text && ` · ${text}`}`),
  });
  show(row);
  try {
    row.uri = await row.transfer.run();
  } catch (error) {
    row.problem = error.message;
  }
  if (rows.includes(row)) show(row);
}

/** The first archive or folder is the project itself. */
function targetFor(folderName, alone) {
  const isProject = alone && !rows.some((row) => !row.problem && row.target === ".");
  return isProject || !folderName ? "." : `./${folderName}`;
}

function stemOf(name) {
  const suffix = archiveSuffix(name);
  return suffix && name.slice(0, -suffix.length);
}

/** Dropping something again replaces it. In a cloned job, a folder is known as the tar made of it. */
function begin(name, folderName, alone) {
  const earlier = rows.find((row) => [name, name.replace(/\/$/, ".tar")].includes(row.name));
  if (earlier) removeRow(earlier);
  // Tasks get their own copy, and a project's scripts expect to write among their files.
  const mode = earlier?.mode ?? "rw";
  return addRow({ name, mode, target: earlier?.target ?? targetFor(folderName, alone) });
}

function addFile(file, alone) {
  send(begin(file.name, stemOf(file.name), alone), file, file.name, [{ path: file.name, file }]);
}

function addAddress() {
  const uri = address.value.trim();
  if (!uri) return;
  address.value = "";
  const isGit = /^git\+|\.git(@|$)/i.test(uri);
  const path = uri.replace(/[?#].*/, "").replace(/^job:\/\//i, "job-");
  const name = (isGit ? path.replace(/\.git(@.*)?$/i, "") : path).split("/").findLast(Boolean) ?? "data";
  const target = targetFor(stemOf(name) || name, isGit);
  addRow({ uri, name: uri, target, mode: target === "." ? "rw" : "ro" });
}

async function addFolder(name, listing, alone) {
  const row = begin(`${name}/`, name, alone);
  try {
    const found = await listing;
    const skipped = ({ path }) => path.split("/").find((part) => LEFT_OUT.has(part));
    const kept = found.filter((entry) => !skipped(entry));
    const leftOut = [...new Set(found.map(skipped).filter(Boolean))];
    const count = kept.filter((entry) => entry.file).length;
    row.detail = `${count} file${count === 1 ? "" : "s"}`;
    if (leftOut.length) row.detail += `, without ${leftOut.join(", ")}`;
    // Under the target `.` the portal strips a lone top folder. A project that holds nothing but
    // one subfolder must keep it, so its own name goes on top to be stripped instead.
    const top = row.target === "." && kept.every(({ path, file }) => !file || path.includes("/"));
    const entries = top ? kept.map((each) => ({ ...each, path: `${name}/${each.path}` })) : kept;
    send(row, tar(entries), `${name}.tar`, entries);
  } catch (error) {
    fail(row, `The folder could not be read: ${error.message}`);
  }
}

async function walk(folder, prefix = "") {
  const reader = folder.createReader();
  const found = [];
  for (;;) {
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!batch.length) return found;
    for (const entry of batch) {
      const path = prefix + entry.name;
      if (entry.isFile) {
        found.push({ path, file: await new Promise((resolve, reject) => entry.file(resolve, reject)) });
        continue;
      }
      found.push({ path });
      if (LEFT_OUT.has(entry.name)) continue;
      for (const child of await walk(entry, `${path}/`)) found.push(child);
    }
  }
}

// The whole page takes drops: one that missed the zone would otherwise leave the form.
const holdsFiles = (event) => event.dataTransfer.types.includes("Files");
document.addEventListener("dragover", (event) => {
  if (!holdsFiles(event)) return;
  event.preventDefault();
  zone.classList.add("over");
});
document.addEventListener("dragleave", () => zone.classList.remove("over"));
document.addEventListener("drop", (event) => {
  if (!holdsFiles(event)) return;
  event.preventDefault();
  zone.classList.remove("over");
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  for (const item of items) {
    const entry = item.webkitGetAsEntry();
    if (entry?.isDirectory) addFolder(entry.name, walk(entry), items.length === 1);
    else addFile(item.getAsFile(), items.length === 1);
  }
});

for (const button of zone.querySelectorAll("[data-pick]")) {
  const picker = zone.querySelector(button.dataset.pick);
  button.addEventListener("click", () => picker.click());
  picker.addEventListener("change", () => {
    const files = [...picker.files];
    const top = files[0]?.webkitRelativePath.split("/")[0];
    const within = (file) => ({ path: file.webkitRelativePath.slice(top.length + 1), file });
    if (top) addFolder(top, files.map(within), true);
    else files.forEach((file) => addFile(file, files.length === 1));
    picker.value = "";
  });
}

document.getElementById("add-address").addEventListener("click", addAddress);
address.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  addAddress();
});
for (const button of form.querySelectorAll("[data-address]")) {
  button.addEventListener("click", () => {
    address.value = button.dataset.address;
    address.focus();
  });
}
document.getElementById("earlier")?.addEventListener("change", ({ target: list }) => {
  const { name, detail } = list.selectedOptions[0].dataset;
  if (list.value) show(Object.assign(begin(name, stemOf(name), true), { uri: list.value, detail }));
  list.value = "";
});
// In a closed list an arrow is a choice already, so only the first upload could be reached with one.
document.getElementById("earlier")?.addEventListener("keydown", (event) => {
  if (!event.key.startsWith("Arrow") || event.target !== event.currentTarget || !event.target.showPicker) return;
  event.preventDefault();
  event.target.showPicker();
});

form.addEventListener("submit", (event) => {
  submitWhenDone = null;
  addAddress(); // One that was typed and never added.
  if (uploading()) submitWhenDone = event.submitter ?? submit;
  note.textContent = "";
  if (submitWhenDone) note.textContent = `It will be ${submitWhenDone === submit ? "submitted" : "done"} when the upload is done.`;
  else if (failed()) note.textContent = "A file did not upload. Drop it again, or remove it.";
  else submit.disabled = true;
  if (note.textContent) event.preventDefault();
});
form.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  else if (event.key === "Enter" && event.target.id === "template-name") {
    event.preventDefault();
    document.getElementById("save").click();
  }
});
const switcher = document.querySelector("[data-switch]");
switcher.addEventListener("click", () => document.getElementById("switch").click());
// A deleted template takes its button with it, and the focus would go back to the top of the page.
document.addEventListener("htmx:beforeSwap", ({ target, detail }) => {
  if (!detail.shouldSwap || !target.matches("[hx-swap=delete]")) return;
  const neighbour = target.nextElementSibling ?? target.previousElementSibling;
  (neighbour.querySelector("a") ?? form.querySelector("details:last-of-type summary")).focus();
});
addEventListener("pageshow", () => (submit.disabled = false));

JSON.parse(form.elements.attached.value || "[]").forEach(addRow);
form.querySelector(".is-invalid")?.focus();

// The job form's drop zone. Files go up at once; the form carries only their addresses.

import { tar } from "./tar.js";

const form = document.getElementById("job-form");
const zone = document.getElementById("drop");
const submit = document.getElementById("submit");
const note = document.getElementById("submit-note");
const rules = JSON.parse(document.getElementById("upload-rules").textContent);
// Large, of no use on another machine, and made again by the tools that own them.
const LEFT_OUT = new Set([".git", ".venv", "__pycache__", "node_modules"]);

const rows = [];
let submitWhenDone = false;

const archiveSuffix = (name) => rules.archives.find((end) => name.toLowerCase().endsWith(end));
const failed = () => rows.some((row) => row.problem);
const uploading = () => rows.some((row) => !row.uri && !row.problem);

function sizeInWords(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 3);
  return `${+(bytes / 1024 ** power).toFixed(1)} ${["bytes", "KB", "MB", "GB"][power]}`;
}

function sync() {
  const done = rows.filter((row) => row.uri);
  // Tasks get their own copy, and a project's scripts expect to write among their files.
  const entries = done.map((row) => ({ source: row.uri, target: row.target || ".", mode: "rw" }));
  form.elements.files.value = JSON.stringify(entries);
  form.elements.attached.value = JSON.stringify(done, ["uri", "name", "detail", "target"]);
  form.dispatchEvent(new Event("input"));
  if (!submitWhenDone || uploading()) return;
  submitWhenDone = false;
  form.requestSubmit();
}

function show(row) {
  const part = (selector) => row.element.querySelector(selector);
  part(".name").textContent = row.name;
  part(".size").textContent = row.detail ?? "";
  part(".problem").textContent = row.problem ?? "";
  part("progress").hidden = Boolean(row.uri || row.problem);
  part(".target").hidden = !row.uri;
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
  row.element.querySelector("button").addEventListener("click", () => removeRow(row));
  document.getElementById("attachments").append(row.element);
  rows.push(row);
  show(row);
  return row;
}

function removeRow(row) {
  row.request?.abort();
  row.element.remove();
  rows.splice(rows.indexOf(row), 1);
  note.textContent = "";
  submitWhenDone = false;
  sync();
}

function fail(row, problem) {
  row.problem = problem;
  show(row);
}

function send(row, blob, name) {
  if (!rows.includes(row)) return;
  row.detail = [sizeInWords(blob.size), row.detail].filter(Boolean).join(", ");
  if (blob.size > rules.maxBytes) return fail(row, rules.tooLarge);
  const body = new FormData();
  body.append("file", blob, name);
  const request = (row.request = new XMLHttpRequest());
  request.responseType = "json";
  request.upload.onprogress = ({ loaded, total }) => {
    row.element.querySelector("progress").value = loaded / total;
  };
  request.onerror = () => fail(row, "The upload was cut off. Drop it again.");
  request.onload = () => {
    const answer = request.response ?? {};
    row.uri = answer.uri;
    if (row.uri) return show(row);
    fail(row, answer.file?.join(" ") ?? answer.detail ?? `The portal answered ${request.status}.`);
  };
  request.open("POST", zone.dataset.url);
  request.setRequestHeader("X-CSRFToken", form.elements.csrfmiddlewaretoken.value);
  request.send(body);
  show(row);
}

/** Dropping something again replaces it. The first archive or folder is the project itself. */
function begin(name, folderName, alone) {
  const earlier = rows.find((row) => row.name === name);
  if (earlier) removeRow(earlier);
  const isProject = alone && !rows.some((row) => !row.problem);
  const target = earlier?.target ?? (isProject || !folderName ? "." : `./${folderName}`);
  return addRow({ name, target });
}

function addFile(file, alone) {
  const suffix = archiveSuffix(file.name);
  const stem = suffix && file.name.slice(0, -suffix.length);
  send(begin(file.name, stem, alone), file, file.name);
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
    send(row, tar(entries), `${name}.tar`);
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

form.addEventListener("submit", (event) => {
  submitWhenDone = uploading();
  note.textContent = "";
  if (submitWhenDone) note.textContent = "It will be submitted when the upload is done.";
  else if (failed()) note.textContent = "A file did not upload. Drop it again, or remove it.";
  else submit.disabled = true;
  if (note.textContent) event.preventDefault();
});
form.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});
addEventListener("pageshow", () => (submit.disabled = false));

JSON.parse(form.elements.attached.value || "[]").forEach(addRow);
form.querySelector(".is-invalid")?.focus();

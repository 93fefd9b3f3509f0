// Offers each script for sbatch among the dropped files as the job. The portal does the reading.

const MAX_BYTES = 400_000;
const MAX_OFFERS = 8;
const MAX_LOOKED_AT = 300;
const NAMED_LIKE_ONE = /(^|\/)[^./]+$|\.(sh|bash|zsh|slurm|sbatch|sl|slrm|sub|job|batch|run|sb)$/i;

const form = document.getElementById("job-form");
const box = form.elements.spec ?? form.elements.command;
const list = document.getElementById("scripts");

const isScript = (text) => /^\s*#/.test(text) && /^#SBATCH/m.test(text) && !/^command:/m.test(text);

function use(path, text) {
  box.value = text;
  form.elements.script_name.value = path.split("/").pop();
  form.dispatchEvent(new Event("input"));
  form.requestSubmit(document.getElementById("read-script"));
}

/** `dropped` are {path, file, isLoose}. A lone script is used at once, unless something has been typed. */
export async function offerScripts(dropped) {
  const likely = dropped.filter(({ path, file, isLoose }) => file?.size <= MAX_BYTES && (isLoose || NAMED_LIKE_ONE.test(path)));
  const read = async (each) => ({ ...each, text: await each.file.text().catch(() => "") });
  const texts = await Promise.all(likely.toSorted((a, b) => a.path.length - b.path.length).slice(0, MAX_LOOKED_AT).map(read));
  const scripts = texts.filter(({ text }) => isScript(text));
  const loose = scripts.filter(({ isLoose }) => isLoose);
  if (loose.length === 1 && !box.value.trim()) return use(loose[0].path, loose[0].text);
  if (!scripts.length) return;
  const buttons = [...loose, ...scripts.filter(({ isLoose }) => !isLoose)].slice(0, MAX_OFFERS).map(({ path, text }) => {
    const button = Object.assign(document.createElement("button"), { type: "button", className: "btn btn-plain btn-sm ms-1", textContent: path });
    button.addEventListener("click", () => use(path, text));
    return button;
  });
  list.querySelector("span").replaceChildren(...buttons);
  list.hidden = false;
}

box.addEventListener("paste", ({ clipboardData }) => {
  const text = clipboardData.getData("text");
  const replacesAll = box.selectionEnd - box.selectionStart === box.value.length;
  if (replacesAll && isScript(text)) setTimeout(() => use("", text));
});

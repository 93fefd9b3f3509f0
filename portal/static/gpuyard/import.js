// Sends the chosen file as any other upload, and then the form with its address.

import { Transfer } from "./transfer.js";

const form = document.querySelector("#import");
const [button, note] = [form.querySelector("button"), form.querySelector("[role=status]")];

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const [file] = form.querySelector("[type=file]").files;
  const transfer = new Transfer(file, file.name, [{ path: file.name, file }], {
    ...form.dataset,
    token: form.elements.csrfmiddlewaretoken.value,
    onProgress: (part) => (note.textContent = `Uploading: ${Math.round(part * 100)}%`),
    onNote: (text) => (note.textContent = text),
  });
  button.disabled = true;
  try {
    form.elements.upload.value = await transfer.run();
    form.submit();
  } catch (error) {
    note.textContent = error.message;
  }
  button.disabled = false;
});

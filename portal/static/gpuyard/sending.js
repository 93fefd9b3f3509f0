// Sends a form that submits jobs again and again until it is answered. Its key makes that safe.

const WAITS_SECONDS = [1, 2, 4, 8, 15];
const NOT_ANSWERING = [502, 503, 504];
const SPENT = "spent key";

let isSending = false;
addEventListener("pageshow", () => (isSending = false));

async function send(form, body) {
  for (let round = 0; ; round++) {
    const headers = { "Idempotency-Key": body.get("once") };
    // A button named "action" hides the form's property of that name.
    const request = fetch(form.getAttribute("action") ?? location.href, { method: "POST", body, headers, redirect: "manual" });
    const answer = await request.catch(() => null);
    if (answer && !NOT_ANSWERING.includes(answer.status)) return answer;
    document.getElementById("offline").hidden = false;
    document.getElementById("offline").scrollIntoView({ block: "nearest" });
    const seconds = WAITS_SECONDS[round] ?? WAITS_SECONDS.at(-1);
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
  }
}

// On the window, so that every handler that may hold the form back has had its say.
addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  const key = form.elements.once;
  const submitsJobs = !submitter?.name || submitter.value === "rerun";
  if (!key || !submitsJobs || event.defaultPrevented) return;
  event.preventDefault();
  if (isSending) return;
  isSending = true;
  // Whoever comes back to the page and presses the button again wants another job.
  if (sessionStorage.getItem(`${SPENT} ${key.value}`)) key.value = crypto.getRandomValues(new Uint32Array(4)).join("-");
  form.dispatchEvent(new Event("input"));
  const answer = await send(form, new URLSearchParams(new FormData(form, submitter)));
  if (answer.status === 204) {
    sessionStorage.setItem(`${SPENT} ${key.value}`, "yes");
    location.assign(answer.headers.get("Location"));
    return;
  }
  // A refusal, or a sign-in page: nothing was made, and the browser shows it best.
  if (submitter?.name) form.append(Object.assign(document.createElement("input"), { type: "hidden", name: submitter.name, value: submitter.value }));
  HTMLFormElement.prototype.submit.call(form);
});

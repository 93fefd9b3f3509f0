// Shows the job form's fields and advice that apply on the chosen cluster. Hidden fields keep their text.

const form = document.getElementById("job-form");
const clusters = JSON.parse(document.getElementById("cluster-facts").textContent);

export function followCluster() {
  const name = form.elements.cluster?.value || Object.keys(clusters)[0];
  const { labels = {}, known = {}, sharesFiles = false } = clusters[name] ?? {};
  for (const wrapper of form.querySelectorAll(".cluster-key")) {
    const key = wrapper.querySelector("[name]").name;
    wrapper.hidden = !(key in labels);
    if (key in labels) wrapper.querySelector("label").textContent = labels[key];
  }
  for (const list of form.querySelectorAll("[data-known]")) {
    list.replaceChildren(...(known[list.dataset.known] ?? []).map((value) => new Option("", value)));
  }
  // In YAML the cluster is part of the text, so both kinds of advice stay.
  if ("spec" in form.elements) return;
  for (const advice of form.querySelectorAll("[data-shared]")) advice.hidden = (advice.dataset.shared === "yes") !== sharesFiles;
  for (const place of form.querySelectorAll("[data-cluster-name]")) place.textContent = name;
  document.getElementById("address").setAttribute("list", sharesFiles ? "" : "folders");
}

form.elements.cluster?.addEventListener("change", followCluster);

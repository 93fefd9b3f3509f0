// Keeps the open folder and file in the page's address, and the keyboard's place as they change.

let target = null;

document.addEventListener("click", (event) => {
  const link = event.target.closest("#outputs a[hx-get], #preview a[hx-get]");
  if (!link) return;
  target = link.getAttribute("hx-target");
  const [address, chosen] = [new URL(location), new URL(link.href).searchParams];
  const key = target === "#outputs" ? "folder" : "file";
  if (chosen.get(key)) address.searchParams.set(key, chosen.get(key));
  else address.searchParams.delete(key);
  history.replaceState(null, "", address);
});

document.addEventListener("htmx:afterSettle", (event) => {
  if (!target || !event.target.matches(target)) return;
  (event.target.querySelector("a") ?? document.querySelector("#outputs a"))?.focus({ preventScroll: true });
  if (target === "#preview") event.target.scrollIntoView({ block: "nearest" });
  target = null;
});

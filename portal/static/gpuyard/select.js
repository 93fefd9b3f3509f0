// Ticking jobs in a table shows what can be done to all of them. Shift ticks a range.

const bar = document.getElementById("bulk");
const boxes = () => [...document.querySelectorAll("input[form=bulk]")];
let previous = null;
let cameFrom = null;

function update() {
  const count = boxes().filter((box) => box.checked).length;
  bar.hidden = !count;
  bar.querySelector("[role=status]").textContent = `${count} selected`;
  const all = document.getElementById("pick-all");
  if (all) Object.assign(all, { checked: count > 0, indeterminate: count > 0 && count < boxes().length });
}

document.addEventListener("click", ({ target, shiftKey }) => {
  const all = boxes();
  if (target.id === "pick-all") {
    const tick = all.some((box) => !box.checked);
    for (const box of all) box.checked = tick;
  } else if (all.includes(target)) {
    const ends = [all.indexOf(target), all.indexOf(previous)];
    const range = shiftKey && ends[1] >= 0 ? all.slice(Math.min(...ends), Math.max(...ends) + 1) : [];
    for (const box of range) box.checked = target.checked;
    previous = target;
  } else return;
  update();
});
// The bar comes after the table, which can be a hundred presses of Tab away.
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches(".col-pick input")) {
    event.preventDefault();
    cameFrom = event.target.id;
    bar.querySelector("button").focus();
  } else if (event.key === "Escape" && bar.contains(event.target)) document.getElementById(cameFrom)?.focus();
});
document.addEventListener("htmx:afterSettle", update);
addEventListener("pageshow", update);

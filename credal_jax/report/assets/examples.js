"use strict";
// The table of examples. Users' text enters the page only as text nodes.
const PAGE = 25, OUTCOME = 4, ACTION = 5, FIRST_SCORE = 6;
const part = (id) => document.getElementById(id);
const rows = JSON.parse(part("rows").textContent);
const headings = [...part("examples").querySelectorAll("th")];
const alphabetical = new Intl.Collator(undefined, { numeric: true }).compare;
let limit = PAGE;

function draw() {
  const words = part("search").value.toLowerCase(), action = part("action").value;
  const found = rows.filter((row) =>
    (!action || row[ACTION] === action) &&
    (!part("wrong").checked || row[OUTCOME] === "wrong") &&
    row.slice(0, OUTCOME).some((cell) => cell.toLowerCase().includes(words)));
  const body = part("examples").querySelector("tbody");
  body.replaceChildren();
  for (const row of found.slice(0, limit)) {
    const line = body.insertRow();
    row.forEach((cell, column) => {
      const place = line.insertCell();
      const text = column < FIRST_SCORE ? cell : cell?.toFixed(3) ?? "";
      // A long name may break after an underscore.
      if (text) for (const piece of text.split(/(?<=_)/)) place.append(piece, document.createElement("wbr"));
      place.dataset.name = headings[column].textContent;
      if (column < OUTCOME) place.dir = "auto";
    });
  }
  part("found").textContent = `${Math.min(limit, found.length)} of ${found.length} shown`;
  part("more").hidden = found.length <= limit;
}

function restart() {
  limit = PAGE;
  draw();
}

headings.forEach((heading, column) => heading.addEventListener("click", () => {
  // A score's first click shows its highest values.
  const before = heading.getAttribute("aria-sort");
  const falling = before ? before === "ascending" : column >= FIRST_SCORE;
  const compare = column < FIRST_SCORE ? alphabetical : (a, b) => a - b;
  headings.forEach((other) => other.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", falling ? "descending" : "ascending");
  rows.sort((a, b) => (falling ? -1 : 1) * compare(a[column], b[column]));
  restart();
}));
for (const id of ["search", "action", "wrong"]) part(id).addEventListener("input", restart);
part("more").addEventListener("click", () => {
  limit += 4 * PAGE;
  draw();
});
draw();

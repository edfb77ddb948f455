"use strict";
const FILTER_FROM_ROWS = 20;
const collator = new Intl.Collator("en", { numeric: true });

// A cell's number, or NaN where it holds text.
function numberIn(cell) {
  const text = (cell.dataset.order ?? cell.textContent).replace(/^<=|,|[%x]$/g, "").replace(/^([+-]?)inf$/i, "$1Infinity");
  return text.trim() === "" ? NaN : Number(text);
}

// Text comes after numbers in both directions.
function compare(a, b, direction) {
  if (isNaN(a.number) !== isNaN(b.number)) return isNaN(a.number) ? 1 : -1;
  return direction * (a.number - b.number || collator.compare(a.text, b.text));
}

function sortBy(header) {
  const body = header.closest("table").tBodies[0];
  const direction = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const entries = [...body.rows].map((row) => {
    const cell = row.cells[header.cellIndex];
    return { row, number: numberIn(cell), text: cell.textContent };
  });
  entries.sort((a, b) => compare(a, b, direction));
  body.replaceChildren();
  for (const { row } of entries) body.append(row);
  for (const other of header.parentNode.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
}

function addFilter(table) {
  const input = Object.assign(document.createElement("input"), { type: "search", placeholder: "Filter rows" });
  input.setAttribute("aria-label", "Filter rows");
  input.addEventListener("input", () => {
    const wanted = input.value.toLowerCase();
    for (const row of table.tBodies[0].rows) {
      row.hidden = ![...row.cells].some((cell) => cell.textContent.toLowerCase().includes(wanted));
    }
  });
  table.parentNode.before(input);
}

document.addEventListener("click", (event) => {
  const header = event.target.closest("th");
  if (header) sortBy(header);
});
for (const table of document.querySelectorAll("main > .table > table")) {
  if (table.tHead && table.tBodies[0].rows.length >= FILTER_FROM_ROWS) addFilter(table);
}

// Sorts and filters the table of tasks. Only the first rows are shown, so any number stay quick.
const SHOWN = 200;
const body = document.querySelector("#tasks tbody");
const filter = document.getElementById("filter");
const rows = [...body.rows].map((row) => ({ row, text: row.dataset.find.toLowerCase() }));
const collator = new Intl.Collator(undefined, { numeric: true });

function show() {
  const found = rows.filter(({ text }) => text.includes(filter.value.trim().toLowerCase()));
  const shown = found.slice(0, SHOWN).map(({ row }) => ((row.hidden = false), row));
  body.replaceChildren(...shown);
  document.getElementById("count").textContent = `Showing ${shown.length} of ${found.length}`;
}

function compare(first, second, sign) {
  if (!("number" in first.dataset)) return sign * collator.compare(first.textContent, second.textContent);
  const [a, b] = [first, second].map((cell) => Number(cell.dataset.number));
  return isNaN(a) - isNaN(b) || sign * (a - b);
}

const headings = [...document.querySelectorAll("#tasks th")];
headings.forEach((heading, column) => {
  heading.querySelector("button").onclick = () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    headings.forEach((other) => (other.ariaSort = null));
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    rows.sort((x, y) => compare(x.row.cells[column], y.row.cells[column], sign));
    show();
  };
});
filter.oninput = show;
show();

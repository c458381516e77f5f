// Paper can neither scroll nor unfold, so it gets every section, tab, chart and column.

// What A4 and Letter leave between their margins, in CSS pixels.
const PAPER_WIDTH = 700;
const unfolded = [];

function shrinkWideTables() {
  const hidden = [...document.querySelectorAll(".view[hidden]")];
  const tables = [...document.querySelectorAll(".scroll table")];
  for (const view of hidden) view.hidden = false;
  for (const table of tables) table.style.width = "min-content";
  const widths = tables.map((table) => table.offsetWidth);
  tables.forEach((table, i) => {
    table.style.width = "";
    table.style.setProperty("--print-zoom", Math.min(1, PAPER_WIDTH / widths[i]));
  });
  for (const view of hidden) view.hidden = true;
}

addEventListener("beforeprint", () => {
  unfolded.push(...document.querySelectorAll("details:not([open])"));
  for (const details of unfolded) details.open = true;
  shrinkWideTables();
  // With its data at hand Vega waits only on promises, and they all settle before the browser lays out the pages.
  for (const chart of charts.values()) chart.draw(PAPER_WIDTH);
});

addEventListener("afterprint", () => {
  for (const details of unfolded.splice(0)) details.open = false;
  for (const chart of nearby) chart.refit();
});

// The buttons that save a chart or a table. The files are made in the browser.

// About 300 dots an inch, at the size that the chart has on a screen.
const PNG_SCALE = 3;
const DOWNLOAD_START_MS = 60_000;

async function fileOf(figure, format) {
  if (format === "csv") {
    return new Blob([JSON.parse(figure.querySelector(".csv").textContent)], { type: "text/csv" });
  }
  const view = await charts.get(figure.querySelector(".chart")).view();
  if (format === "svg") return new Blob([await view.toSVG()], { type: "image/svg+xml" });
  const canvas = await view.toCanvas(PNG_SCALE);
  return new Promise((resolve) => canvas.toBlob(resolve, "image/png"));
}

for (const button of document.querySelectorAll(".save button")) {
  button.addEventListener("click", async () => {
    const file = await fileOf(button.closest("figure"), button.value);
    const link = document.createElement("a");
    link.href = URL.createObjectURL(file);
    link.download = `${button.parentElement.dataset.stem}.${button.value}`;
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), DOWNLOAD_START_MS);
  });
}

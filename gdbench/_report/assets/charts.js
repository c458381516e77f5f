// Draws each chart when it is needed, and again when the room for it changes.

const theme = JSON.parse(document.getElementById("theme").textContent);
const EMBEDDING = { config: theme, mode: "vega-lite", renderer: "svg", actions: false };
const RESIZE_PAUSE_MS = 150;

function rows(packed) {
  const columns = Object.entries(packed);
  const row = (_, i) =>
    Object.fromEntries(columns.map(([key, { values, names }]) => [key, names ? names[values[i]] : values[i]]));
  return columns.length ? columns[0][1].values.map(row) : [];
}

class Chart {
  #element;
  #source;
  #wanted;
  #room;
  #drawing;

  constructor(element) {
    this.#element = element;
    this.#source = element.firstElementChild.textContent;
  }

  // A promise of Vega's view of the chart as it stands.
  view() {
    return this.#drawing ?? this.draw();
  }

  // A hidden chart has no width, and is then drawn as wide as it likes.
  draw(available = this.#element.clientWidth || Infinity) {
    this.#wanted ??= wantedWidth(JSON.parse(this.#source).spec, theme);
    const room = Math.min(available, this.#wanted);
    if (room !== this.#room) {
      this.#room = room;
      this.#drawing = this.#embed(room, this.#drawing);
    }
    return this.#drawing;
  }

  refit() {
    if (this.#drawing && this.#element.clientWidth) this.draw();
  }

  async #embed(room, previous) {
    const element = this.#element;
    const { spec, data } = JSON.parse(this.#source);
    spec.datasets ??= {};
    for (const [name, packed] of Object.entries(data)) spec.datasets[name] = rows(packed);
    // Vega replaces the element's accessible name with this.
    spec.description = element.getAttribute("aria-label");
    try {
      (await previous)?.finalize();
      fit(spec, room, theme);
      const { view } = await vegaEmbed(element, spec, EMBEDDING);
      const svg = element.querySelector("svg");
      keepLegible(svg);
      svg.ariaHidden = true; // It would be a second image, with no name.
      element.setAttribute("role", "img");
      element.setAttribute("aria-label", spec.description);
      element.classList.add("drawn");
      return view;
    } catch (error) {
      element.textContent = `This chart could not be drawn: ${error.message}`;
      throw error;
    }
  }
}

const charts = new Map([...document.querySelectorAll(".chart")].map((element) => [element, new Chart(element)]));

// A report can hold hundreds of charts, so each is drawn only as it comes near the window.
const nearby = new Set();
const approaches = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      const chart = charts.get(target);
      if (isIntersecting) nearby.add(chart);
      else nearby.delete(chart);
      if (isIntersecting && !matchMedia("print").matches) chart.draw();
    }
  },
  { rootMargin: "1500px" },
);

let resizeTimer;
const resizes = new ResizeObserver(() => {
  clearTimeout(resizeTimer);
  resizeTimer = setTimeout(() => nearby.forEach((chart) => chart.refit()), RESIZE_PAUSE_MS);
});

for (const element of charts.keys()) {
  approaches.observe(element);
  resizes.observe(element);
}

(() => {
  const config = JSON.parse(document.getElementById("theme").textContent);

  function rows(packed) {
    const columns = Object.entries(packed);
    const row = (_, i) =>
      Object.fromEntries(columns.map(([key, { values, names }]) => [key, names ? names[values[i]] : values[i]]));
    return columns.length ? columns[0][1].values.map(row) : [];
  }

  async function draw(element) {
    const { spec, data } = JSON.parse(element.firstElementChild.textContent);
    spec.datasets ??= {};
    for (const [name, packed] of Object.entries(data)) spec.datasets[name] = rows(packed);
    try {
      await vegaEmbed(element, spec, { config, mode: "vega-lite", renderer: "svg", actions: false });
      element.classList.add("drawn");
    } catch (error) {
      element.textContent = `This chart could not be drawn: ${error.message}`;
      throw error;
    }
  }

  // A report can hold hundreds of charts, so each is drawn only as it comes near the window.
  const observer = new IntersectionObserver(
    (entries) => {
      for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
        observer.unobserve(target);
        draw(target);
      }
    },
    { rootMargin: "1500px" },
  );
  document.querySelectorAll(".chart").forEach((chart) => observer.observe(chart));

  for (const tabs of document.querySelectorAll(".tabs")) {
    const [bar, ...views] = tabs.children;
    bar.addEventListener("click", ({ target }) => {
      if (target === bar) return;
      [...bar.children].forEach((button, i) => {
        button.ariaPressed = button === target;
        views[i].hidden = button !== target;
      });
    });
  }
})();

// Tabs, links to sections, and the signs that a table scrolls.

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

async function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return;
  const start = target.querySelector("section > details") ?? target;
  for (let element = start; element; element = element.parentElement) {
    if (element.matches("details")) element.open = true;
    if (element.matches(".view")) {
      const [bar, ...views] = element.parentElement.children;
      bar.children[views.indexOf(element)].click();
    }
  }
  target.scrollIntoView();
  // The charts that this brings near change their height as they are drawn, which moves the target.
  for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
  await Promise.allSettled([...nearby].map((chart) => chart.view()));
  target.scrollIntoView();
}

// A second click on a link changes no hash, and must still open its section.
document.addEventListener("click", ({ target }) => {
  const link = target.closest("a[href^='#']");
  if (link) reveal(link.hash);
});
addEventListener("hashchange", () => reveal(location.hash));
if (location.hash) reveal(location.hash);

// Many systems hide their scroll bars, and a table that scrolls then looks cut off.
const overflows = new ResizeObserver((entries) => {
  const boxes = entries.map(({ target }) => [target, target.scrollWidth > target.clientWidth + 1]);
  for (const [box, isWide] of boxes) {
    box.classList.toggle("overflows", isWide);
    box.nextElementSibling.hidden = !isWide;
    if (isWide) box.tabIndex = 0;
    else box.removeAttribute("tabindex");
  }
});
document.querySelectorAll(".scroll").forEach((box) => overflows.observe(box));


// The report holds every dashboard, and shows the one that the address names.
function show() {
  const sections = [...document.querySelectorAll("section[data-name]")];
  const chosen = sections.find((section) => `#${section.dataset.name}` === location.hash) ?? sections[0];
  for (const section of sections) section.hidden = section !== chosen;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = String(link.hash === `#${chosen.dataset.name}`);
  document.title = `${chosen.querySelector("h1").textContent} · HTCondor pool report`;
  scrollTo(0, 0);
  fold();
  drawCharts(chosen);
}

addEventListener("hashchange", show);
show();

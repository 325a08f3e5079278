
// A zoom opens the page for the range that was marked on a chart. Back undoes it.
// The address's fragment tells the new page where the reader was, and that page takes the fragment off at once.
document.addEventListener("range", ({ target: chart, detail: [since, until] }) => {
  const address = new URL(location.href);
  address.searchParams.set("since", utcText(since));
  address.searchParams.set("until", utcText(until));
  for (const name of ["month", "through", "at", "page"]) address.searchParams.delete(name);
  address.hash = new URLSearchParams({ zoomed: chart.closest("article").id, top: chart.getBoundingClientRect().top, scrollY });
  // An address that differs only in its fragment would load nothing.
  if (address.search !== location.search) location.assign(address);
});

const placeBeforeZoom = new URLSearchParams(location.hash.slice(1));
if (placeBeforeZoom.has("zoomed")) history.replaceState({ isZoomed: true }, "", location.pathname + location.search);
if (history.state?.isZoomed) document.body.append(make("button", { className: "undo", textContent: "Undo zoom", onclick: () => history.back() }));

function keepPlaceAfterZoom() {
  if (!placeBeforeZoom.has("zoomed")) return;
  // The new range may leave the chart without data.
  const chart = document.getElementById(placeBeforeZoom.get("zoomed"))?.querySelector(".chart");
  const y = chart ? scrollY + chart.getBoundingClientRect().top - placeBeforeZoom.get("top") : Number(placeBeforeZoom.get("scrollY"));
  if (chart) document.body.style.minHeight = `${y + innerHeight}px`; // the page below the chart may have become shorter
  scrollTo(0, y);
  chart?.focus({ preventScroll: true, focusVisible: false });
}

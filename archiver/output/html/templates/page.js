"use strict";

const FEW_POINTS = 24;
const MARGIN = { l: 52, r: 6, t: 8, b: 34 };
const isLocal = new URLSearchParams(location.search).get("tz") === "local";
const isNarrow = matchMedia("(max-width: 900px)");

// Menus are open on a wide screen, and fold away on a narrow one.
function fold() {
  for (const menu of document.querySelectorAll(".fold")) menu.open = !isNarrow.matches;
}
isNarrow.addEventListener("change", fold);

// A time in milliseconds, moved so that UTC's clock shows what the chosen zone's does.
const onTheClock = (time) => time - (isLocal ? new Date(time).getTimezoneOffset() * 60000 : 0);
const clockText = (time) => new Date(onTheClock(time)).toISOString().slice(0, 19).replace("T", " ");
const zoneName = (time) =>
  isLocal ? new Intl.DateTimeFormat("en", { timeZoneName: "short" }).formatToParts(time).at(-1).value : "UTC";

const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

// Each point lies in the middle of the time that it stands for. Names stay out of Plotly, which reads HTML in them.
function trace(chart, { colour, values }) {
  const x = chart.edges.slice(1).map((end, at) => new Date((onTheClock(chart.edges[at]) + onTheClock(end)) / 2).toISOString().slice(0, -1));
  // Bars, since a stacked area would draw a missing reading as zero.
  const width = chart.edges.slice(1).map((end, at) => end - chart.edges[at]);
  if (chart.type === "stack") return { type: "bar", x, y: values, width, marker: { color: colour, line: { width: 0 } } };
  const needsMarker = (at) => values.length <= FEW_POINTS || ((values[at - 1] ?? null) === null && (values[at + 1] ?? null) === null);
  const marker = { color: colour, size: values.map((_, at) => (needsMarker(at) ? 5 : 0)), opacity: 1, line: { width: 0 } };
  return { type: "scatter", mode: "lines+markers", x, y: values, line: { color: colour, width: 2 }, marker };
}

// The colours of the axes are in the style sheet, and so follow the theme.
function layout(chart) {
  const largest = Math.max(0, ...chart.series.flatMap((series) => series.values));
  const scale = largest ? { rangemode: "tozero" } : { range: [0, 1], dtick: 1 };
  const shade = { type: "rect", layer: "below", yref: "paper", y0: 0, y1: 1, line: { width: 0 } };
  chart.margin = { ...MARGIN, l: Math.max(MARGIN.l, 8 * largest.toFixed(0).length + 16) };
  return {
    margin: chart.margin,
    font: { family: "system-ui, sans-serif", size: 11 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    barmode: "stack",
    xaxis: { type: "date", range: [chart.edges[0], chart.edges.at(-1)].map(clockText), showgrid: false, nticks: 5, tickangle: 0 },
    yaxis: { ...scale, tickformat: ",~r", ticklabelstandoff: 4 },
    shapes: chart.incomplete.map(Date.parse).map((time) => ({ ...shade, x0: clockText(time), x1: clockText(chart.edges.find((edge) => edge > time)) })),
  };
}

// Plotly only draws. Its own pointer handling would take a swipe from the page, and cannot be reached by keyboard.
function follow(element, chart) {
  const band = make("div", { className: "band", hidden: true });
  const tip = make("div", { className: "tip", role: "status", hidden: true });
  const edges = chart.edges.map(onTheClock);
  const last = chart.keys.length - 1;
  const scale = () => (element.clientWidth - chart.margin.l - chart.margin.r) / (edges.at(-1) - edges[0]);
  const pixel = (edge) => chart.margin.l + (edges[edge] - edges[0]) * scale();
  const barAt = (event) => Math.max(chart.keys.findLastIndex((_, at) => pixel(at) <= event.clientX - element.getBoundingClientRect().left), 0);
  let current = last;
  let anchor = null;

  function point(at) {
    current = Math.min(Math.max(at, 0), last);
    const [from, to] = [Math.min(anchor ?? current, current), Math.max(anchor ?? current, current) + 1];
    const [start, end] = [chart.edges[from], chart.edges[to]].map((time) => clockText(time).slice(0, 16));
    const rows = chart.series.filter((series) => !series.isHidden && to - from === 1).map(({ name, colour, texts }) => {
      const row = make("div");
      row.append(make("b", { textContent: texts[current] }), " ", make("span", { textContent: name }));
      row.style.borderColor = colour;
      return row;
    });
    // The site's days and months have names, whichever zone the clock shows.
    const title = (to - from === 1 && chart.titles?.[from]) || `${start} to ${end.startsWith(start.slice(0, 10)) ? end.slice(11) : end} ${zoneName(chart.edges[from])}`;
    tip.replaceChildren(make("strong", { textContent: title }), ...rows);
    tip.classList.toggle("left", current > last / 2);
    Object.assign(band.style, { left: `${pixel(from)}px`, width: `${pixel(to) - pixel(from)}px` });
    band.hidden = tip.hidden = false;
    return [chart.edges[from], chart.edges[to]];
  }

  function leave() {
    band.hidden = tip.hidden = true;
    anchor = null;
  }

  // Only the web site listens for a range, and so only there can one be marked.
  const canChoose = "live" in document.body.dataset;
  const choose = () => element.dispatchEvent(new CustomEvent("range", { bubbles: true, detail: point(current) }));
  element.addEventListener("pointerdown", (event) => {
    if (canChoose && event.pointerType !== "touch" && event.button === 0) {
      anchor = barAt(event);
      element.setPointerCapture(event.pointerId);
    }
    point(barAt(event));
  });
  element.addEventListener("pointermove", (event) => point(barAt(event)));
  element.addEventListener("pointerup", () => {
    if (anchor !== null && anchor !== current) choose();
    anchor = null;
  });
  element.addEventListener("pointerleave", (event) => event.pointerType !== "touch" && leave());
  element.addEventListener("pointercancel", leave);
  element.addEventListener("blur", leave);
  element.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (move && !event.altKey) {
      anchor = canChoose && event.shiftKey ? (anchor ?? current) : null;
      point(tip.hidden ? current : current + move);
      event.preventDefault();
    } else if (event.key === "Enter" && !tip.hidden) choose();
    else if (event.key === "Escape") leave();
  });
  element.append(band, tip);
}

function draw(element) {
  if (element.firstChild) return Plotly.Plots.resize(element.firstChild);
  const chart = JSON.parse(element.dataset.chart);
  chart.edges = [...chart.keys, chart.end].map(Date.parse);
  const plot = element.appendChild(make("div", { className: "plot" }));
  element.parentElement.querySelectorAll(".legend button").forEach((button, position) => {
    button.addEventListener("click", () => {
      const visible = button.ariaPressed === "false";
      button.ariaPressed = String(visible);
      chart.series[position].isHidden = !visible;
      Plotly.restyle(plot, { visible }, [position]);
    });
  });
  follow(element, chart);
  return Plotly.newPlot(plot, chart.series.map((series) => trace(chart, series)), layout(chart), { staticPlot: true, responsive: true });
}

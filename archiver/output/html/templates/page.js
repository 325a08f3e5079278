"use strict";

const FEW_POINTS = 24;
const SHORTEST_DRAG = 8; // in pixels. A tap or click that slips a little marks no range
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

function highest({ type, series }) {
  const sums = series[0].values.map((_, at) => series.reduce((sum, { values }) => sum + values[at], 0));
  return Math.max(0, ...(type === "stack" ? sums : series.flatMap(({ values }) => values)));
}

// The colours of the axes are in the style sheet, and so follow the theme.
function layout(chart, axis) {
  const scale = highest(chart) ? { rangemode: "tozero" } : { range: [0, 1], dtick: 1 };
  const shade = { type: "rect", layer: "below", yref: "paper", y0: 0, y1: 1, line: { width: 0 } };
  return {
    margin: axis.margin,
    font: { family: "system-ui, sans-serif", size: 11 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    barmode: "stack",
    xaxis: { type: "date", range: [axis.since, axis.until].map(clockText), showgrid: false, nticks: 5, tickangle: 0 },
    yaxis: { ...scale, tickformat: ",~r", ticklabelstandoff: 4 },
    shapes: chart.incomplete.map((at) => ({ ...shade, x0: clockText(chart.edges[at]), x1: clockText(chart.edges[at + 1]) })),
  };
}

// The time axis that the charts of a page share, and the band that marks the same time on them all.
function sharedAxis(charts) {
  const since = Math.min(...charts.map(({ edges }) => edges[0]));
  const until = Math.max(...charts.map(({ edges }) => edges.at(-1)));
  const margin = { ...MARGIN, l: Math.max(MARGIN.l, ...charts.map((chart) => 8 * highest(chart).toFixed(0).length + 16)) };
  const share = (time) => (onTheClock(time) - onTheClock(since)) / (onTheClock(until) - onTheClock(since));
  const pixel = ({ element }, time) => margin.l + share(time) * (element.clientWidth - margin.l - margin.r);

  function mark(pointed, start, end) {
    for (const chart of charts) {
      Object.assign(chart.band.style, { left: `${pixel(chart, start)}px`, width: `${pixel(chart, end) - pixel(chart, start)}px` });
      chart.band.hidden = false;
      chart.tip.hidden = chart !== pointed;
    }
  }

  function clear() {
    for (const chart of charts) chart.band.hidden = chart.tip.hidden = true;
  }
  return { since, until, margin, pixel, mark, clear };
}

// Plotly only draws. Its own pointer handling would take a swipe from the page, and cannot be reached by keyboard.
function follow(chart, axis) {
  const { element, edges } = chart;
  const band = (chart.band = make("div", { className: "band", hidden: true }));
  const tip = (chart.tip = make("div", { className: "tip", role: "status", hidden: true }));
  const last = edges.length - 2;
  const barAt = ({ clientX }) => {
    const x = clientX - element.getBoundingClientRect().left;
    return Math.max(edges.slice(0, -1).findLastIndex((edge) => axis.pixel(chart, edge) <= x), 0);
  };
  let current = last;
  let anchor = null;
  let pressedAt = 0;

  function point(at) {
    current = Math.min(Math.max(at, 0), last);
    const [from, to] = [Math.min(anchor ?? current, current), Math.max(anchor ?? current, current) + 1];
    const [start, end] = [edges[from], edges[to]].map((time) => clockText(time).slice(0, 16));
    const rows = chart.series.filter((series) => !series.isHidden && to - from === 1).map(({ name, colour, texts }) => {
      const row = make("div");
      row.append(make("b", { textContent: texts[current] }), " ", make("span", { textContent: name }));
      row.style.borderColor = colour;
      return row;
    });
    // The site's days and months have names, whichever zone the clock shows.
    const title = (to - from === 1 && chart.titles?.[from]) || `${start} to ${end.startsWith(start.slice(0, 10)) ? end.slice(11) : end} ${zoneName(edges[from])}`;
    tip.replaceChildren(make("strong", { textContent: title }), ...rows);
    tip.classList.toggle("left", axis.pixel(chart, edges[current]) > element.clientWidth / 2);
    axis.mark(chart, edges[from], edges[to]);
    return [edges[from], edges[to]];
  }

  function leave() {
    if (!tip.hidden) axis.clear(); // or else the mark is already another chart's
    anchor = null;
  }

  // Only the web site listens for a range, and so only there can one be marked.
  const canChoose = "live" in document.body.dataset;
  const choose = () => element.dispatchEvent(new CustomEvent("range", { bubbles: true, detail: point(current) }));
  element.addEventListener("pointerdown", (event) => {
    if (canChoose && event.button === 0) {
      pressedAt = event.clientX;
      anchor = barAt(event);
      element.setPointerCapture(event.pointerId);
    }
    point(barAt(event));
  });
  element.addEventListener("pointermove", (event) => point(barAt(event)));
  element.addEventListener("pointerup", (event) => {
    if (anchor !== null && anchor !== current && Math.abs(event.clientX - pressedAt) >= SHORTEST_DRAG) choose();
    anchor = null;
  });
  element.addEventListener("pointerleave", (event) => event.pointerType !== "touch" && leave());
  element.addEventListener("pointercancel", leave); // a finger that goes up or down scrolls the page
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

function draw(chart, axis) {
  const { element } = chart;
  const plot = element.appendChild(make("div", { className: "plot" }));
  element.parentElement.querySelectorAll(".legend button").forEach((button, position) => {
    button.addEventListener("click", () => {
      const visible = button.ariaPressed === "false";
      button.ariaPressed = String(visible);
      chart.series[position].isHidden = !visible;
      Plotly.restyle(plot, { visible }, [position]);
    });
  });
  follow(chart, axis);
  return Plotly.newPlot(plot, chart.series.map((series) => trace(chart, series)), layout(chart, axis), { staticPlot: true, responsive: true });
}

function drawCharts(page) {
  const plots = page.querySelectorAll(".plot");
  if (plots.length) return plots.forEach((plot) => Plotly.Plots.resize(plot));
  const charts = [...page.querySelectorAll(".chart")].map((element) => ({ ...JSON.parse(element.dataset.chart), element }));
  const axis = sharedAxis(charts);
  for (const chart of charts) draw(chart, axis);
}

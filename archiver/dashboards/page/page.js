"use strict";

const LABEL_CHARACTERS = 32;
const FEW_POINTS = 24;

// Plotly reads a subset of HTML in every label.
const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

// Long names tend to differ at both ends.
function shortened(text) {
  const letters = [...text];
  const half = LABEL_CHARACTERS / 2;
  return letters.length > LABEL_CHARACTERS ? [...letters.slice(0, half), "…", ...letters.slice(1 - half)].join("") : text;
}

// Plotly shows a time without a zone as it is: here, in UTC.
const moment = (time, laterSeconds = 0) => new Date(Date.parse(time) + laterSeconds * 1000).toISOString().slice(0, -1);

function trace(chart, { name, colour, values }) {
  const common = { name: asText(shortened(name)), marker: { color: colour } };
  if (chart.shape === "bars") {
    const hovertext = chart.keys.map(asText);
    return { ...common, type: "bar", orientation: "h", x: values, y: [...values.keys()], hovertext, hoverinfo: "x+text+name" };
  }
  const x = chart.keys.map((time) => moment(time));
  if (chart.shape === "stack") {
    // Bars, since a stacked area would draw a missing reading as zero.
    return { ...common, type: "bar", x, y: values, offset: 0, width: chart.step * 1000, marker: { color: colour, line: { width: 0 } } };
  }
  const stands = (at) => values.length <= FEW_POINTS || ((values[at - 1] ?? null) === null && (values[at + 1] ?? null) === null);
  const marker = { color: colour, size: values.map((_, at) => (stands(at) ? 5 : 0)), opacity: 1, line: { width: 0 } };
  return { ...common, type: "scatter", mode: "lines+markers", x, y: values, line: { color: colour, width: 2 }, marker };
}

function layout(chart) {
  const axis = { automargin: true, gridcolor: "#eceff3", zerolinecolor: "#cfd5de" };
  const title = { text: asText(chart.unit), standoff: 8, font: { size: 11 } };
  const valueAxis = { ...axis, title, tickformat: ",~r", hoverformat: ",.2~f", fixedrange: true };
  const largest = Math.max(0, ...chart.series.flatMap((series) => series.values));
  Object.assign(valueAxis, largest ? { rangemode: "tozero" } : { range: [0, 1], dtick: 1 });
  const common = {
    margin: { l: 8, r: 8, t: 10, b: 24 },
    font: { family: "system-ui, sans-serif", size: 11, color: "#5f6b7a" },
    hoverlabel: { namelength: -1 },
    showlegend: false,
  };
  if (chart.shape === "bars") {
    const ticks = { tickvals: [...chart.keys.keys()], ticktext: chart.keys.map((key) => asText(shortened(key))) };
    const range = [Math.max(chart.keys.length, 4) - 0.5, -0.5];
    const yaxis = { ...axis, ...ticks, range, ticklabelstandoff: 6, showgrid: false, zeroline: false, fixedrange: true };
    return { ...common, xaxis: valueAxis, yaxis, barmode: "group", bargap: 0.3 };
  }
  const range = [moment(chart.keys[0], -chart.step / 2), moment(chart.keys.at(-1), chart.step)];
  const xaxis = { ...axis, type: "date", range, showgrid: false, hoverformat: "%Y-%m-%d %H:%M UTC", nticks: 6 };
  const shade = { type: "rect", layer: "below", yref: "paper", y0: 0, y1: 1, fillcolor: "#dde1e7", line: { width: 0 } };
  const shapes = chart.incomplete.map((time) => ({ ...shade, x0: moment(time), x1: moment(time, chart.step) }));
  return { ...common, xaxis, yaxis: valueAxis, shapes, barmode: "stack", hovermode: "x unified" };
}

// Outside the plot, so that many long names take no room from it.
function legend(element, chart) {
  const list = Object.assign(document.createElement("div"), { className: "legend" });
  chart.series.forEach(({ name, colour }, position) => {
    const button = Object.assign(document.createElement("button"), { textContent: name, title: name, ariaPressed: "true" });
    button.style.setProperty("--colour", colour);
    button.addEventListener("click", () => {
      const visible = button.ariaPressed === "false";
      button.ariaPressed = String(visible);
      Plotly.restyle(element, { visible }, [position]);
    });
    list.append(button);
  });
  return list;
}

function draw(element) {
  if (element.data) return Plotly.Plots.resize(element);
  const chart = JSON.parse(element.dataset.chart);
  if (chart.isSplit || chart.series.length > 1) element.after(legend(element, chart));
  const traces = chart.series.map((series) => trace(chart, series));
  return Plotly.newPlot(element, traces, layout(chart), { displayModeBar: false, responsive: true });
}

function show() {
  const sections = [...document.querySelectorAll("section")];
  const chosen = sections.find((section) => `#${section.dataset.name}` === location.hash) ?? sections[0];
  for (const section of sections) section.hidden = section !== chosen;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = String(link.hash === `#${chosen.dataset.name}`);
  document.title = `${chosen.querySelector("h1").textContent} · HTCondor pool report`;
  scrollTo(0, 0);
  chosen.querySelectorAll(".chart").forEach(draw);
}

addEventListener("hashchange", show);
show();


// The web site: local times, ages, suggestions, and refreshing.
const REFRESH_SECONDS = 60;
const TYPING_PAUSE_MS = 200;
const FOCUSABLE = "#content :is(a, button, summary, [tabindex])";
let clockError = 0; // how far this device's clock is ahead of the server's
let lastInput = 0;
let lastRefresh = Date.now();

const utcText = (time) => new Date(time).toISOString().replace(".000", "");

function age(seconds) {
  const [unit, size] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, size]) => seconds >= 1.5 * size) ?? ["s", 1];
  return `${Math.max(Math.round(seconds / size), 0)} ${unit} ago`;
}

function showAges() {
  for (const time of document.querySelectorAll("time.age")) time.textContent = age((Date.now() - clockError - Date.parse(time.dateTime)) / 1000);
}

// Plotly is large, so it is fetched only for a page with charts, and holds up nothing else.
let loadingPlotly;
const plotlyAddress = document.currentScript.dataset.plotly;
const plotly = () => (loadingPlotly ??= new Promise((onload) => document.head.append(make("script", { src: plotlyAddress, onload }))));

async function dress() {
  clockError = Date.now() - Date.parse(document.querySelector("#content").dataset.now);
  showAges();
  for (const time of isLocal ? document.querySelectorAll("time:not(.age)") : []) {
    const moment = Date.parse(time.dateTime);
    const clock = clockText(moment).slice(0, time.dateTime.length - 1);
    time.textContent = time.textContent.endsWith("UTC") ? `${clock} ${zoneName(moment)}` : clock;
  }
  const content = document.querySelector("#content");
  addCopyButtons(content);
  if (content.querySelector(".chart")) await plotly();
  drawCharts(content);
}

// The page stays as it is. The next refresh that works replaces the banner with the rest of the content.
function warnOfFailedRefresh(content) {
  if ("failed" in content.dataset || content.querySelector("#not-refreshed")) return;
  const banner = make("p", { id: "not-refreshed", className: "banner", role: "alert" });
  banner.append("This page could not be refreshed. It shows what was read ", make("time", { className: "age", dateTime: content.dataset.now }), ".");
  content.prepend(banner);
  showAges();
}

async function refresh() {
  const content = document.querySelector("#content");
  // A pointer or a finger that was left on a chart must not stop the page for good.
  const isInUse = !getSelection().isCollapsed || content.querySelector(".tip:not([hidden])");
  if (document.hidden || (isInUse && Date.now() - lastInput < REFRESH_SECONDS * 1000)) return;
  lastRefresh = Date.now();
  const text = await fetch(location.href, { signal: AbortSignal.timeout(REFRESH_SECONDS * 1000) })
    .then((response) => (response.ok ? response.text() : ""))
    .catch(() => "");
  const page = new DOMParser().parseFromString(text, "text/html");
  const fresh = page.querySelector("#content");
  if (!fresh) return warnOfFailedRefresh(content);
  if ("failed" in content.dataset) return location.reload();
  const states = (selector, test) => [...document.querySelectorAll(selector)].map(test);
  const focus = states(FOCUSABLE, (each) => each === document.activeElement).indexOf(true);
  const open = states("#content details", (each) => each.open);
  const hidden = new Set(states('.legend [aria-pressed="false"]', (each) => each.closest("article").id + each.ariaLabel));
  content.querySelectorAll(".plot").forEach((plot) => Plotly.purge(plot));
  content.replaceWith(fresh);
  document.querySelector("#ages").replaceWith(page.querySelector("#ages"));
  await dress();
  fresh.querySelectorAll("details").forEach((each, position) => (each.open = open[position]));
  for (const each of fresh.querySelectorAll(".legend button")) if (hidden.has(each.closest("article").id + each.ariaLabel)) each.click();
  document.querySelectorAll(FOCUSABLE)[focus]?.focus({ preventScroll: true });
}

function suggestWhileTyping(input) {
  let timer;
  async function suggest() {
    const q = input.value;
    const response = await fetch(`/suggest?${new URLSearchParams({ q })}`).catch(() => null);
    if (!response?.ok || input.value !== q) return;
    const { names } = await response.json();
    input.list.replaceChildren(...names.map((each) => make("option", { value: each.name, label: each.key })));
  }
  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(suggest, TYPING_PAUSE_MS);
  });
}

// Keep blank fields out of the address, and local times too.
document.addEventListener("formdata", ({ target: form, formData: data }) => {
  const fields = [...data].filter(([, value]) => value);
  for (const name of new Set(data.keys())) data.delete(name);
  for (const [name, value] of fields) data.append(name, isLocal && form.elements[name].type === "datetime-local" ? utcText(value) : value);
});

fold();
addEventListener("DOMContentLoaded", () => {
  for (const input of isLocal ? document.querySelectorAll("[type=datetime-local][value]") : []) {
    input.value = clockText(Date.parse(input.dataset.time)).slice(0, 16).replace(" ", "T");
  }
  if (isLocal) document.querySelectorAll(".zone-name").forEach((name) => name.remove());
  document.querySelectorAll("input[list]").forEach(suggestWhileTyping);
  dress();
  keepPlaceAfterZoom();
  setInterval(showAges, 5000);
  setInterval(refresh, REFRESH_SECONDS * 1000);
  document.addEventListener("visibilitychange", () => Date.now() - lastRefresh > REFRESH_SECONDS * 1000 && refresh());
  for (const kind of ["pointerdown", "pointermove", "keydown"]) addEventListener(kind, () => (lastInput = Date.now()));
});

// Draws the graphs, and keeps the page current without moving the reader's place, selection or focus.
// The words need no script.

const SECONDS = 10;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function draw() {
  if (!window.Plotly) return;
  const colours = getComputedStyle(document.body);
  const grid = { gridcolor: colours.getPropertyValue("--rule"), zeroline: false, automargin: true };
  for (const graph of all("[data-figure]")) {
    const { data, layout } = JSON.parse(graph.dataset.figure);
    Object.assign(layout.xaxis, grid);
    Object.assign(layout.yaxis, grid, { exponentformat: "none", separatethousands: true, fixedrange: true });
    Object.assign(layout, {
      margin: { l: 8, r: 12, t: 22, b: 8 },
      font: { color: colours.color, family: colours.fontFamily, size: 12 },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      hovermode: "x unified",
      hoverlabel: { bgcolor: colours.getPropertyValue("--card") },
      showlegend: true,
      legend: { orientation: "h", yref: "container", y: 0 },
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      uirevision: "kept",
    });
    graph.hidden = false;
    // Plotly shows a number of milliseconds in the reader's time zone, and ISO text as it stands.
    const utc = (milliseconds) => new Date(milliseconds).toISOString();
    for (const line of data) line.x = line.x.map(utc);
    for (const shape of layout.shapes) Object.assign(shape, { x0: utc(shape.x0), x1: utc(shape.x1) });
    for (const label of layout.annotations) label.x = utc(label.x);
    layout.xaxis.range = layout.xaxis.range.map(utc);
    Plotly.react(graph, data, layout, { displayModeBar: false, responsive: true });
  }
}

// Makes an element like a newer one, changing only what differs.
function update(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    const isSelected = !getSelection().isCollapsed && getSelection().containsNode(old, true);
    if (old.nodeValue !== fresh.nodeValue && !isSelected) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.dataset.figure) return void (old.dataset.figure = fresh.dataset.figure);
  if (old.nodeName === "INPUT") return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  // Children that have an id are matched by it, so that a new row or paragraph pushes the others along.
  const ids = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...old.children]) if (child.id && !ids.has(child.id)) child.remove();
  const children = [...fresh.childNodes].filter((child) => child.nodeValue?.trim() !== "" || fresh.matches("p, span, small"));
  let place = old.firstChild;
  for (const child of children) {
    while (place?.nodeValue?.trim() === "" && child.nodeType === Node.ELEMENT_NODE) place = place.nextSibling;
    const twin = child.id ? [...old.children].find((each) => each.id === child.id) : place && !place.id && place;
    if (twin === place) place = place?.nextSibling;
    else if (!twin?.contains?.(document.activeElement)) old.insertBefore(twin || child, place);
    if (twin) update(twin, child);
  }
  while (place) {
    const next = place.nextSibling;
    if (!place.id) place.remove();
    place = next;
  }
}

let latest = 0;
async function refresh() {
  const mine = ++latest;
  const unreachable = document.getElementById("unreachable");
  try {
    const reply = await fetch(location.origin + location.pathname + location.search, {
      headers: { Accept: "text/html" },
      signal: AbortSignal.timeout(3000 * SECONDS),
    });
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (mine !== latest) return;
    const anchor = all("main [id]").findLast((each) => each.getBoundingClientRect().top < 0);
    const before = anchor?.getBoundingClientRect().top;
    for (const part of ["header", "main"]) update(document.querySelector(part), fresh.querySelector(part));
    document.title = fresh.title;
    unreachable.hidden = true;
    draw();
    if (anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - before);
  } catch {
    unreachable.hidden = false;
  }
}

addEventListener("load", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
setInterval(() => document.hidden || refresh(), 1000 * SECONDS);

let typing;
document.querySelector("input[name=q]")?.addEventListener("input", ({ target }) => {
  history.replaceState(null, "", `${location.href.split("?")[0]}?${new URLSearchParams({ q: target.value })}`);
  clearTimeout(typing);
  typing = setTimeout(refresh, 250);
});

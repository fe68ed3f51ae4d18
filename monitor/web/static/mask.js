// Draws a camera's `ignore`, `privacy` and `zones` polygons on its picture, and writes them as YAML to paste.
const STEP = 0.01;
const LONG_STEP = 0.1;
const SNAP = 0.02; // A finger cannot quite reach the picture's edge.
const CLOSING_PIXELS = 14;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const byId = (id) => document.getElementById(id);
const svg = byId("mask");
const given = JSON.parse(svg.dataset.areas);
// Only a zone has a name.
const areas = {
  ignore: given.ignore.map((points) => ({ points })),
  privacy: given.privacy.map((points) => ({ points })),
  zones: Object.entries(given.zones).map(([name, points]) => ({ name, points })),
};
let corners = [];
let cursor = [0.5, 0.5];

const kind = () => byId("mask-kind").value;
const rounded = (value) => Math.round(Math.min(1, Math.max(0, value)) * 1000) / 1000;
const snapped = (value) => (value < SNAP ? 0 : value > 1 - SNAP ? 1 : rounded(value));

function shape(name, attributes) {
  const element = document.createElementNS(svg.namespaceURI, name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return element;
}

// An unfinished area counts too, so that what is copied is what is seen.
function withUnfinished(key) {
  if (key !== kind() || corners.length < 3) return areas[key];
  if (key !== "zones") return [...areas[key], { points: corners }];
  const name = byId("mask-zone").value.trim() || unusedName();
  return [...areas.zones.filter((zone) => zone.name !== name), { name, points: corners }];
}

function unusedName(number = 1) {
  const name = `zone${number}`;
  return areas.zones.some((zone) => zone.name === name) ? unusedName(number + 1) : name;
}

function yaml(key) {
  const list = (points) => JSON.stringify(points).replaceAll(",", ", ");
  const all = withUnfinished(key);
  // A key that is in the camera file stays, even if empty, so that pasting clears it.
  if (!all.length && !Object.keys(given[key]).length) return [];
  if (key !== "zones") return `${key}: ${list(all.map((area) => area.points))}`;
  return `zones: {${all.map((zone) => `${JSON.stringify(zone.name)}: ${list(zone.points)}`).join(", ")}}`;
}

function draw() {
  svg.replaceChildren(
    ...Object.entries(areas).flatMap(([key, all]) =>
      all.map((area) => shape("polygon", { class: key, points: area.points.join(" ") })),
    ),
    shape("polyline", { class: kind(), points: corners.join(" ") }),
    shape("path", { class: "corners", d: corners.map((corner) => `M${corner}h0`).join("") }),
    shape("path", { class: "cursor", d: `M${cursor[0]},0V1M0,${cursor[1]}H1` }),
  );
  byId("mask-yaml").value = Object.keys(areas).flatMap(yaml).join("\n");
  byId("mask-zone").hidden = kind() !== "zones";
  byId("mask-finish").disabled = corners.length < 3;
  byId("mask-undo").disabled = byId("mask-clear").disabled = !areas[kind()].length && !corners.length;
  byId("mask-copy").textContent = "Copy";
}

function finish() {
  if (corners.length < 3) return;
  areas[kind()] = withUnfinished(kind());
  byId("mask-zone").value = "";
  corners = [];
}

function undo() {
  if (corners.pop()) return;
  const last = areas[kind()].pop();
  corners = last?.points ?? [];
  byId("mask-zone").value = last?.name ?? "";
}

function click(event) {
  const { left, top, width, height } = svg.getBoundingClientRect();
  const [x, y] = [event.clientX - left, event.clientY - top];
  const [first] = corners;
  if (first && Math.hypot(first[0] * width - x, first[1] * height - y) < CLOSING_PIXELS) finish();
  else corners.push((cursor = [snapped(x / width), snapped(y / height)]));
}

function press(event) {
  const step = event.shiftKey ? LONG_STEP : STEP;
  const arrow = ARROWS[event.key];
  if (arrow) cursor = cursor.map((value, axis) => rounded(value + arrow[axis] * step));
  else if (event.key === " ") corners.push(cursor);
  else if (event.key === "Enter") finish();
  else if (event.key === "Backspace") undo();
  else return;
  event.preventDefault();
}

function on(id, type, change) {
  byId(id).addEventListener(type, (event) => {
    change(event);
    draw();
  });
}

on("mask", "click", click);
on("mask", "keydown", press);
on("mask-finish", "click", finish);
on("mask-undo", "click", undo);
on("mask-clear", "click", () => ([areas[kind()], corners] = [[], []]));
byId("mask-kind").addEventListener("change", draw);
byId("mask-zone").addEventListener("input", draw);
byId("mask-copy").addEventListener("click", (event) => {
  byId("mask-yaml").select();
  // navigator.clipboard does not exist on plain HTTP, which is how a console on a LAN is reached.
  if (document.execCommand("copy")) event.target.textContent = "Copied";
});
draw();

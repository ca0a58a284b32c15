"use strict";
// The run's text reaches the page only as text nodes. explorer.py describes the data.
const byId = (id) => document.getElementById(id);
const run = JSON.parse(byId("run").textContent);
const WINDOW = 200; // the most cells drawn at once
const clamp = (value, low, high) => Math.max(low, Math.min(high, Math.round(value) || 0));
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

const passes = [];
for (const pass of run.passes) {
  const earlier = passes.at(-1)?.steps;
  const steps = pass.steps.map(([layer, round, shared, own], index) => {
    const events = shared ? earlier[index].events.slice(0, shared).concat(own) : own;
    return { layer, round, events };
  });
  passes.push({ ...pass, steps });
}
let here = { token: 0, step: 0 };
const stepsHere = () => passes[here.token].steps;

function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  element.className = className;
  return element;
}

/** The registers after a step, as table[register][cell]. */
function tableAfter(pass, last) {
  const table = run.registers.map(() => new Array(pass.cells).fill(null));
  for (const { events } of pass.steps.slice(0, last + 1)) {
    for (const event of events) {
      for (let at = 2; at < event.length; at += 2) table[event[at]][event[0]] = run.symbols[event[at + 1]];
    }
  }
  return table;
}

// Moving. Each of these gives the place one move away, or null if there is none.

function stepFrom({ token, step }, direction) {
  if (passes[token].steps[step + direction]) return { token, step: step + direction };
  const pass = passes[token + direction];
  return pass ? { token: token + direction, step: direction > 0 ? 0 : pass.steps.length - 1 } : null;
}

function changeFrom(place, direction) {
  const changes = ({ layer, events }) => layer !== null && events.some((event) => event.length > 2);
  do place = stepFrom(place, direction);
  while (place && !changes(passes[place.token].steps[place.step]));
  return place;
}

/** A layer of a token, in the given round or else the latest before it. An unsettled loop hides later layers. */
function find(token, layer, round) {
  const step = passes[token].steps.findLastIndex((one) => one.layer === layer && (one.round ?? 1) <= (round ?? 1));
  return { token, step: step < 0 ? passes[token].steps.length - 1 : step };
}

function roundFrom({ token, step }, direction) {
  const { layer, round } = passes[token].steps[step];
  const place = round && round + direction > 0 ? find(token, layer, round + direction) : null;
  return place?.step === step ? null : place;
}

function inToken(token) {
  const { layer, round } = stepsHere()[here.step];
  return passes[token] ? find(token, layer, round) : null;
}

const moves = { step: stepFrom, change: changeFrom, round: roundFrom, token: ({ token }, by) => inToken(token + by) };

function go(place) {
  here = place ?? here;
  drawControls();
  drawCells();
  drawListing();
}

// Drawing.

function drawControls() {
  const steps = stepsHere();
  const { layer, round } = steps[here.step];
  const rounds = steps.findLast((one) => one.layer === layer).round;
  byId("token").value = here.token + 1;
  byId("layer").selectedIndex = (layer ?? -1) + 1;
  Object.assign(byId("round"), { max: rounds ?? 1, value: round ?? "", disabled: !round });
  byId("rounds").textContent = round ? `of ${rounds}` : "";
  Object.assign(byId("step"), { max: steps.length - 1, value: here.step });
  for (const [name, move] of Object.entries(moves)) {
    byId(`previous-${name}`).disabled = !move(here, -1);
    byId(`next-${name}`).disabled = !move(here, 1);
  }
  [...byId("output").children].forEach((button, token) => button.setAttribute("aria-current", token === here.token));
  const where = layer === null ? "before the first layer" : `layer ${layer + 1} of ${run.layers.length}`;
  byId("status").textContent = `Token ${here.token + 1}, ${where}${round ? `, round ${round} of ${rounds}` : ""}`;
}

function summary(pass, { layer, events }) {
  if (layer === null) {
    return here.token
      ? "The prompt starts afresh. The newest cell is a copy of the last one as the pass before left it."
      : "Each symbol of the prompt is a cell.";
  }
  const changes = events.reduce((sum, event) => sum + event.length / 2 - 1, 0);
  const matches = events.filter((event) => event[1] >= 0).length;
  const result = here.step < pass.steps.length - 1 ? ""
    : pass.token === null && run.unsettled ? " The run was stopped here."
    : pass.token === null ? " The pass ends with no output." : ` The pass ends, and emits ${pass.token}`;
  const counts = `${counted(matches, "cell")} matched; ${counted(changes, "value")} changed.`;
  return `${run.layers[layer].looks} ${counts}${result}`;
}

function drawCells() {
  const pass = passes[here.token];
  const step = pass.steps[here.step];
  const after = tableAfter(pass, here.step);
  const before = here.step ? tableAfter(pass, here.step - 1) : after;
  const chosen = new Map(step.events.filter((event) => event[1] >= 0).map((event) => [event[0], event[1]]));
  const first = clamp(byId("first-cell").value - 1, 0, Math.max(0, pass.cells - WINDOW));
  const cells = Array.from({ length: Math.min(WINDOW, pass.cells) }, (_, index) => first + index);
  byId("window").hidden = pass.cells <= WINDOW;
  const shown = pass.cells > WINDOW ? `Cells ${first + 1} to ${first + WINDOW} of ${pass.cells} are shown. ` : "";
  byId("summary").textContent = shown + summary(pass, step);

  const body = document.createElement("tbody");
  function addRow(name, draw) {
    const row = add(body, "tr");
    add(row, "th", name).scope = "row";
    for (const cell of cells) draw(row, cell).dataset.cell = cell;
    return row;
  }
  addRow("cell", (row, cell) => add(row, "th", cell + 1, cell < passes[0].cells ? "" : "generated"));
  addRow("attends to", (row, cell) => add(row, "td", chosen.has(cell) ? chosen.get(cell) + 1 : "")).id = "attended";
  run.registers.forEach((name, register) => {
    const [old, now] = [before[register], after[register]];
    if (byId("watched").checked && !run.watch.includes(name) && now.every((value, cell) => value === old[cell])) return;
    const stopped = run.unsettled && pass.token === null;
    const emits = name === run.outputRegister && here.step === pass.steps.length - 1 && !stopped;
    addRow(name, (row, cell) => {
      const element = add(row, "td", "", now[cell] === null ? "unset" : "");
      element.classList.toggle("emitted", emits && cell === pass.cells - 1);
      if (old[cell] === now[cell]) {
        element.textContent = now[cell];
      } else {
        element.classList.add("changed");
        add(element, "del", old[cell]);
        add(element, "ins", now[cell]);
      }
      return element;
    });
  });
  const table = byId("table");
  table.replaceChildren(body);
  drawArcs(chosen, first, body.rows[0]);
  table.onmouseover = ({ target }) => pointAt(Number(target.closest("[data-cell]")?.dataset.cell), chosen);
  table.onmouseleave = () => pointAt(NaN, chosen);
}

/** An arrow from each cell to the one it chose, where both are shown. */
function drawArcs(chosen, first, heading) {
  const svg = byId("arcs");
  const centres = [...heading.cells].slice(1).map((cell) => cell.offsetLeft + cell.offsetWidth / 2);
  svg.setAttribute("width", heading.offsetWidth);
  svg.replaceChildren();
  for (const [cell, key] of chosen) {
    const [from, to] = [centres[cell - first], centres[key - first]];
    if (cell === key || from === undefined || to === undefined) continue;
    const start = from + 7 * Math.sign(to - from);
    const top = 58 - Math.min(74, 12 + 12 * Math.sqrt(Math.abs(cell - key)));
    const shapes = { arc: `M${start} 64C${start} ${top} ${to} ${top} ${to} 58`, tip: `M${to} 64l-4 -8h8z` };
    for (const [name, shape] of Object.entries(shapes)) {
      const path = svg.appendChild(document.createElementNS(svg.namespaceURI, "path"));
      path.setAttribute("d", shape);
      path.classList.add(name);
      path.dataset.cell = cell;
    }
  }
}

/** Pick out one cell's arrow, and the column that it read. */
function pointAt(cell, chosen) {
  for (const path of byId("arcs").children) {
    path.classList.toggle("faint", chosen.has(cell) && Number(path.dataset.cell) !== cell);
  }
  for (const element of byId("table").querySelectorAll("[data-cell]")) {
    element.classList.toggle("chosen", Number(element.dataset.cell) === chosen.get(cell));
  }
}

function drawListing() {
  const listing = byId("listing");
  const layer = run.layers[stepsHere()[here.step].layer];
  for (const line of listing.querySelectorAll(".current")) line.classList.remove("current");
  byId("comment").textContent = byId("comment").title = layer?.comment ?? "";
  byId("comment").append("\u00a0"); // keeps the line's height
  const lines = layer ? [...listing.children].slice(layer.first - 1, layer.last) : [];
  for (const line of lines) line.classList.add("current");
  listing.scrollTop = lines.length ? lines[0].offsetTop - listing.clientHeight / 3 : 0;
}

// What is drawn once, and the controls.

const goToLayer = (layer) => go(find(here.token, layer, stepsHere()[here.step].round));

byId("prompt").textContent = tableAfter(passes[0], 0)[run.registers.indexOf(run.symbolRegister)].join(" ");
passes.forEach((pass, token) => {
  const label = pass.token ?? (run.unsettled ? "(stopped)" : "(unset)");
  add(byId("output"), "button", label).onclick = () => go({ token, step: pass.steps.length - 1 });
});
const lastToken = passes.at(-1).token;
byId("ending").hidden = lastToken === ".";
byId("ending").textContent = run.unsettled
  ? `A loop has not settled after ${counted(passes.at(-1).steps.at(-1).round, "round")} at token ${passes.length}.`
  : lastToken === null
  ? `The output register ${run.outputRegister} of the last cell is unset at token ${passes.length}.`
  : `The run reached its limit of ${counted(passes.length, "token")} before any "." came.`;
byId("token").max = passes.length;
byId("tokens").textContent = `of ${passes.length}`;
byId("watching").hidden = !run.watch.length;

const sourceLines = run.lines.map((text, index) => {
  const line = add(byId("listing"), "div", text);
  line.dataset.line = index + 1;
  return line;
});
add(byId("layer"), "option", "start");
run.layers.forEach(({ first, last }, layer) => {
  add(byId("layer"), "option", `${layer + 1} (line ${first})`);
  for (const line of sourceLines.slice(first - 1, last)) {
    line.classList.add("production");
    line.onclick = () => goToLayer(layer);
  }
});

for (const [name, move] of Object.entries(moves)) {
  byId(`previous-${name}`).onclick = () => go(move(here, -1));
  byId(`next-${name}`).onclick = () => go(move(here, 1));
}
byId("token").onchange = ({ target }) => go(inToken(clamp(target.value, 1, passes.length) - 1));
byId("layer").onchange = ({ target }) => goToLayer(target.selectedIndex ? target.selectedIndex - 1 : null);
byId("round").onchange = ({ target }) => {
  go(find(here.token, stepsHere()[here.step].layer, clamp(target.value, 1, Infinity)));
};
byId("step").oninput = ({ target }) => go({ token: here.token, step: Number(target.value) });
byId("watched").onchange = byId("first-cell").onchange = drawCells;

document.addEventListener("keydown", (event) => {
  // AltGr, which types brackets on many keyboards, counts as Control and Alt on some systems.
  const isShortcut = event.metaKey || event.ctrlKey || (event.altKey && !"[]".includes(event.key));
  if ((isShortcut && !event.getModifierState("AltGraph")) || event.target.type === "number") return;
  const sideways = event.shiftKey ? changeFrom : stepFrom;
  const move = {
    ArrowLeft: () => sideways(here, -1),
    ArrowRight: () => sideways(here, 1),
    ",": () => roundFrom(here, -1),
    ".": () => roundFrom(here, 1),
    "[": () => inToken(here.token - 1),
    "]": () => inToken(here.token + 1),
    Home: () => ({ token: here.token, step: 0 }),
    End: () => ({ token: here.token, step: stepsHere().length - 1 }),
  }[event.key];
  if (!move) return;
  event.preventDefault();
  go(move());
});

go(here);

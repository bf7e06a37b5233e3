"use strict";
const REACH_PX = 16;
const tip = document.getElementById("tip"), ring = document.getElementById("ring");

function hideTip() {
  tip.hidden = ring.hidden = true;
}

// The nearest point answers, since the points are smaller than a finger and often overlap.
function showTip(event, svg, spots) {
  const toScreen = svg.getScreenCTM();
  let nearest = null, least = REACH_PX;
  for (const [x, y, text] of spots) {
    const at = new DOMPoint(x, y).matrixTransform(toScreen);
    const distance = Math.hypot(at.x - event.clientX, at.y - event.clientY);
    if (distance <= least) [nearest, least] = [{ x: at.x, y: at.y, text }, distance];
  }
  tip.hidden = ring.hidden = !nearest;
  if (!nearest) return;
  tip.textContent = nearest.text;
  const left = Math.min(nearest.x + 12, document.documentElement.clientWidth - tip.offsetWidth - 8);
  const above = nearest.y - tip.offsetHeight - 12;
  Object.assign(tip.style, { left: left + "px", top: (above < 0 ? nearest.y + 12 : above) + "px" });
  Object.assign(ring.style, { left: nearest.x + "px", top: nearest.y + "px" });
}

for (const panel of document.querySelectorAll("[data-spots]")) {
  const spots = JSON.parse(panel.dataset.spots), svg = panel.querySelector("svg");
  for (const kind of ["pointermove", "pointerdown"]) panel.addEventListener(kind, event => showTip(event, svg, spots));
  // A finger leaves as soon as it is lifted, and its tip should stay.
  panel.addEventListener("pointerleave", event => event.pointerType === "mouse" && hideTip());
}
addEventListener("scroll", hideTip);

// A cell sorts by its data-value, or else by its text: numbers as numbers, and empty cells last.
function sortBy(header) {
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1, body = header.closest("table").tBodies[0];
  for (const other of header.parentNode.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const keyed = Array.from(body.rows, row => {
    const cell = row.cells[header.cellIndex];
    return [cell.dataset.value ?? cell.textContent.trim(), row];
  });
  keyed.sort(([a], [b]) => (a === "") - (b === "") || sign * (isNaN(a - b) ? a.localeCompare(b) : a - b));
  for (const [, row] of keyed) body.append(row);
}

for (const header of document.querySelectorAll(".sortable thead th")) header.addEventListener("click", () => sortBy(header));

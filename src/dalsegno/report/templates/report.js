"use strict";
// What the parts of the page share. Each part adds a function to `views`, which brings it up to date with `runs`.
const byId = (id) => document.getElementById(id);
const stepText = (step) => step.toLocaleString("en");
const PALETTE = ["#3f7de8", "#e8742c", "#22a06b", "#d8458f", "#9168e0", "#b59410", "#1ba3b8", "#8b8b96"];
const colourAt = (index) => PALETTE[index] ?? `hsl(${(index * 137.508) % 360} 60% ${38 + 11 * (index % 3)}%)`;

let runs = [];
const views = [];
const render = () => views.forEach((view) => view());

/** What the reader has chosen. It is kept in the browser's history, so Back and a reload bring it back. */
const choices = { shown: {}, controls: {}, step: null, sort: null, ...history.state };
function choose(changes = {}) {
  Object.assign(choices, changes);
  clearTimeout(choose.timer); // Browsers limit how often the history may change.
  choose.timer = setTimeout(remember, 200);
  render();
}
const remember = () => history.replaceState(choices, "");
addEventListener("beforeunload", remember);

/** `choices.shown` has each shown run's place in the palette by its name, so that a run keeps its colour. */
const isShown = (run) => Object.hasOwn(choices.shown, run.name);
const shownRuns = () => runs.filter(isShown);
const colourOf = (run) => colourAt(choices.shown[run.name]);
function setShown(wanted) {
  const places = new Map(wanted.filter(isShown).map((run) => [run.name, choices.shown[run.name]]));
  for (const run of wanted.filter((each) => !places.has(each.name))) {
    const taken = new Set(places.values());
    places.set(run.name, [...Array(taken.size + 1).keys()].find((place) => !taken.has(place)));
  }
  choose({ shown: Object.fromEntries(places) });
}

function swatch(colour) {
  const made = element("i", { class: "swatch" });
  made.style.background = colour;
  return made;
}

/** Makes these the children of `parent`. One that is there already is left alone, and so goes on playing or keeps the focus. */
function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.childNodes]) if (!wanted.has(child)) child.remove();
  children.forEach((child, index) => parent.childNodes[index] === child || parent.insertBefore(child, parent.childNodes[index] ?? null));
}

/** Fills `parent` anew only if `key` has changed. */
function fill(parent, key, makeChildren) {
  const text = JSON.stringify(key);
  if (parent.filledWith !== text) parent.replaceChildren(...makeChildren());
  parent.filledWith = text;
}

/** A function that gives the same thing for a key each time, and makes it at the first. */
function cached(make) {
  const made = new Map();
  return (key, ...more) => made.get(key) ?? made.set(key, make(key, ...more)).get(key);
}

{% for part in ("element", "overview", "chart", "curves", "motion", "listening", "blind_test", "live" if live else "stored") %}
{% include part ~ ".js" %}

{% endfor %}

// The proofreading page. Whatever comes from the corpus is put in as text, never as markup.
const PAGE_SIZE = 50;
const select = (selector, within = document) => within.querySelector(selector);
const player = select("audio");
const list = select("#clips");
const drafts = new Map(); // Texts that were typed and are not saved yet, by the clip's number.
let clips = [];
let current = 0;
let firstShown = null;
let saving = Promise.resolve();
let waiting = 0;

function say(message, isError = false) {
  select("#status").textContent = message;
  select("#status").classList.toggle("error", isError);
}

async function request(address, options) {
  const response = await fetch(address, options).catch(() => {
    throw new Error("dalsegno review has stopped. Start it again, and open its new address.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

const addressOf = (number) => `clips/${encodeURIComponent(clips[number].id)}`;
const itemOf = (number) => list.children[number - firstShown];

// Edits are sent one after another, and `makeChange` sees what those before it did.
function save(number, makeChange) {
  waiting += 1;
  say("Saving…");
  saving = saving.then(async () => {
    try {
      const change = makeChange(clips[number]);
      clips[number] = await request(addressOf(number), { method: "PATCH", body: JSON.stringify(change) });
      if (drafts.get(number) === change.text) drafts.delete(number);
      if (waiting === 1) say(drafts.size ? "Saved, except for the texts in red." : "Saved", drafts.size > 0);
    } catch (error) {
      say(`Not saved. ${error.message}`, true);
    }
    waiting -= 1;
    draw(number);
    drawTotals();
  });
}

const toggleRejected = (number) => save(number, (clip) => ({ rejected: !clip.rejected }));
const setApproved = (number, approved) => save(number, () => ({ approved }));

function saveText(number, text) {
  if (text === clips[number].text && !(waiting && drafts.has(number))) {
    drafts.delete(number);
    draw(number);
  } else {
    drafts.set(number, text);
    save(number, () => ({ text }));
  }
}

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

// The heard words, with those marked that differ from the text, and that it has not been given since.
function markDifferences(clip) {
  const split = (line) => line.split(/([\p{Script=Han}]|(?:(?!\p{Script=Han})[\p{L}\p{M}\p{N}'’])+)/u);
  const fold = (word) => word.toLowerCase().replace(/['’]/g, "");
  const [written, differing] = [clip.text, clip.heard_otherwise].map((line) => new Set(split(String(line)).map(fold)));
  const differs = (word) => differing.has(fold(word)) && !written.has(fold(word));
  return split(clip.heard).map((part, place) => (place % 2 && differs(part) ? element("mark", part) : part));
}

function clock(seconds) {
  return `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
}

function fitHeight(field) {
  field.style.height = "auto";
  field.style.height = `${field.scrollHeight + 2}px`;
}

function draw(number) {
  const [clip, item] = [clips[number], itemOf(number)];
  if (!item) return;
  const about = [
    number + 1,
    clip.rejected ? "Rejected" : clip.approved && "✓ Approved",
    clip.speaker,
    clip.source_start >= 1 ? `${clip.source} at ${clock(clip.source_start)}` : clip.source,
    `${Number(clip.seconds).toFixed(1)} s`,
    clip.model_labelled && "model-labelled",
  ];
  item.classList.toggle("rejected", clip.rejected);
  item.classList.toggle("approved", clip.approved);
  item.classList.toggle("unsaved", drafts.has(number));
  select(".about", item).textContent = about.filter(Boolean).join(" · ");
  select(".approve", item).textContent = clip.approved ? "Undo approval" : "Approve";
  select(".approve", item).disabled = clip.rejected;
  select(".reject", item).textContent = clip.rejected ? "Restore" : "Reject";
  select(".heard", item).replaceChildren(...(clip.heard ? markDifferences(clip) : []));
  select(".problems", item).replaceChildren(...clip.problems.map((each) => element("li", `${each.kind}: ${each.cause}`)));
  const field = select("textarea", item);
  if (field !== document.activeElement) field.value = drafts.get(number) ?? clip.text;
  fitHeight(field);
}

function drawTotals() {
  const kept = clips.filter((clip) => !clip.rejected);
  const doubtful = kept.filter((clip) => clip.problems.length && !clip.approved).length;
  const approved = kept.filter((clip) => clip.approved).length;
  const rejected = clips.length - kept.length;
  select("#totals").textContent = `${kept.length} kept (${doubtful} doubtful, ${approved} approved), ${rejected} rejected`;
}

function drawPage(first) {
  firstShown = first;
  const numbers = clips.slice(first, first + PAGE_SIZE).map((_, offset) => first + offset);
  list.replaceChildren(...numbers.map(makeItem));
  numbers.forEach(draw);
  select("#range").textContent = `${first + 1} to ${first + numbers.length} of ${clips.length}`;
  select("#earlier").disabled = first === 0;
  select("#later").disabled = first + PAGE_SIZE >= clips.length;
}

function makeItem(number) {
  const item = select("#clip").content.firstElementChild.cloneNode(true);
  const field = select("textarea", item);
  item.addEventListener("focusin", () => makeCurrent(number));
  field.addEventListener("input", () => fitHeight(field));
  field.addEventListener("blur", () => saveText(number, field.value));
  select(".play", item).addEventListener("click", () => moveTo(number));
  select(".approve", item).addEventListener("click", () => {
    item.focus();
    setApproved(number, !clips[number].approved);
  });
  select(".reject", item).addEventListener("click", () => {
    item.focus();
    toggleRejected(number);
  });
  return item;
}

function makeCurrent(number) {
  itemOf(current)?.removeAttribute("aria-current");
  current = number;
  itemOf(current).setAttribute("aria-current", "true");
  const source = `${addressOf(number)}/audio`;
  if (player.getAttribute("src") !== source) player.src = source;
}

function play({ fromStart }) {
  if (fromStart) player.currentTime = 0;
  player.play().catch((error) => {
    if (error.name === "NotSupportedError") say("This clip's file cannot be played.", true);
  });
}

function moveTo(wanted, { silently = false } = {}) {
  const number = Math.min(Math.max(wanted, 0), clips.length - 1);
  const first = number - (number % PAGE_SIZE);
  if (first !== firstShown) drawPage(first);
  makeCurrent(number);
  itemOf(number).focus({ preventScroll: true });
  itemOf(number).scrollIntoView({ block: "nearest" });
  if (!silently) play({ fromStart: true });
}

const KEYS = {
  arrowdown: () => moveTo(current + 1),
  arrowup: () => moveTo(current - 1),
  j: () => moveTo(current + 1),
  k: () => moveTo(current - 1),
  pagedown: () => moveTo(firstShown + PAGE_SIZE),
  pageup: () => moveTo(firstShown - PAGE_SIZE),
  home: () => moveTo(0),
  end: () => moveTo(clips.length - 1),
  " ": () => (player.paused ? play({ fromStart: false }) : player.pause()),
  enter: () => select("textarea", itemOf(current)).focus(),
  a: () => {
    setApproved(current, true);
    moveTo(current + 1);
  },
  u: () => setApproved(current, false),
  x: () => toggleRejected(current),
};
const KEYS_WHILE_EDITING = {
  enter: () => itemOf(current).focus(),
  escape: (field) => {
    field.value = clips[current].text;
    itemOf(current).focus();
  },
};

function onKey(event) {
  // With an input method, as for Chinese, Enter chooses a word.
  if (event.isComposing || event.keyCode === 229 || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  if (event.target.matches("button, audio") && [" ", "enter"].includes(key)) return;
  const keys = event.target.matches("textarea") ? KEYS_WHILE_EDITING : KEYS;
  const action = key === "enter" && event.shiftKey ? () => play({ fromStart: true }) : keys[key];
  if (action) {
    event.preventDefault();
    action(event.target);
  }
}

try {
  const corpus = await request("clips");
  clips = corpus.clips;
  document.title = select("h1").textContent = `Review of ${corpus.folder}`;
  select("#hint").hidden = clips.some((clip) => clip.heard !== null);
  drawTotals();
  if (clips.length) {
    moveTo(0, { silently: true });
    document.addEventListener("keydown", onKey);
    select("#earlier").addEventListener("click", KEYS.pageup);
    select("#later").addEventListener("click", KEYS.pagedown);
  }
} catch (error) {
  say(error.message, true);
}
window.addEventListener("resize", () => list.querySelectorAll("textarea").forEach(fitHeight));
window.addEventListener("beforeunload", (event) => {
  const field = document.activeElement;
  if (waiting || drafts.size || (field.matches("textarea") && field.value !== clips[current].text)) event.preventDefault();
});

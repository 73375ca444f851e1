// A blind listening test between two runs or two steps.

/** The chance that guessing gives a tally at least this uneven, either way: the two-sided sign test. */
function chanceOfTally(wins, losses) {
  let [term, sum] = [0.5 ** (wins + losses), 0];
  for (let count = 0; count <= Math.min(wins, losses); count++) [sum, term] = [sum + term, (term * (wins + losses - count)) / (count + 1)];
  return Math.min(2 * sum, 1);
}

/** A sound's mean square as the ear weighs it, without its pauses, after ITU-R BS.1770; and its peak. */
async function measureLoudness(sound) {
  const context = new OfflineAudioContext(sound.numberOfChannels, sound.length, sound.sampleRate);
  const source = new AudioBufferSourceNode(context, { buffer: sound });
  const shelf = new BiquadFilterNode(context, { type: "highshelf", frequency: 1500, gain: 4 });
  source.connect(shelf).connect(new BiquadFilterNode(context, { type: "highpass", frequency: 38, Q: -6 })).connect(context.destination);
  source.start();
  const channelsOf = (buffer) => Array.from({ length: buffer.numberOfChannels }, (_, index) => buffer.getChannelData(index));
  const weighted = channelsOf(await context.startRendering()), size = Math.min(Math.round(0.4 * sound.sampleRate), sound.length), blocks = [];
  const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length || 0;
  for (let start = 0; start + size <= sound.length; start += Math.ceil(size / 4)) {
    blocks.push(mean(weighted.map((channel) => mean(channel.subarray(start, start + size).map((value) => value * value)))));
  }
  const audible = blocks.filter((power) => power > 1e-7), threshold = mean(audible) / 10;
  const peak = Math.max(...channelsOf(sound).map((channel) => channel.reduce((most, value) => Math.max(most, Math.abs(value)), 0)));
  return { power: mean(audible.filter((power) => power > threshold)), peak };
}

/** Gains that bring both sounds to -20 LUFS, or to less if one would then clip. Silence stays as it is. */
async function matchLoudness(sounds) {
  const levels = await Promise.all(sounds.map(measureLoudness));
  const target = Math.min(10 ** -1.93, ...levels.filter(({ power }) => power).map(({ power, peak }) => (0.9 * power) / peak ** 2));
  return levels.map(({ power }) => (power ? Math.sqrt(target / power) : 1));
}

(function () {
  const [LEAST_PAIRS, MOST_PAIRS] = [12, 24];
  const selects = [byId("first-side"), byId("second-side")], players = [byId("play-a"), byId("play-b")];
  const votes = ["vote-a", "vote-b", "vote-same"].map(byId);
  let sides = new Map(), context, playing, test;
  const shuffled = (items) => items.map((item) => [Math.random(), item]).sort((a, b) => a[0] - b[0]).map(([, item]) => item);

  views.push(() => {
    sides = new Map();
    const newest = [];
    for (const run of shownRuns()) {
      const tracks = run.tracks.filter((track) => track.kind === "audio" && !track.target);
      for (const [index, step] of [...new Set(tracks.flatMap((track) => track.steps))].sort((a, b) => b - a).entries()) {
        const label = `${runs.length > 1 ? `${run.name}, ` : ""}step ${stepText(step)}`;
        sides.set(label, { label, run, step, tracks: tracks.filter((track) => track.steps.includes(step)) });
        if (!index) newest.push(label);
      }
    }
    byId("blind").hidden = sides.size < 2 && !test;
    const usual = newest.length > 1 ? newest : [...sides.keys()];
    selects.forEach((select, index) => {
      const chosen = select.isChosen && sides.has(select.value) ? select.value : usual[index];
      fill(select, [...sides.keys()], () => [...sides.keys()].map((label) => element("option", { value: label }, label)));
      if (select.value !== chosen) select.value = chosen;
    });
  });
  for (const select of selects) select.addEventListener("change", () => (select.isChosen = true));

  async function loadPair(chosen, name) {
    const sounds = await Promise.all(chosen.map(async ({ run, step, tracks }) => {
      const { audio } = await loadSample(run, tracks.find((track) => track.name === name), step);
      if (!audio) throw new Error(`The run no longer has ${name} at step ${stepText(step)}.`);
      return context.decodeAudioData(await (await fetch(audio)).arrayBuffer());
    }));
    return { sounds, gains: await matchLoudness(sounds) };
  }

  async function begin() {
    const chosen = selects.map((select) => sides.get(select.value));
    if (chosen[0] === chosen[1]) throw new Error("Choose two different runs or steps.");
    const [names, others] = chosen.map((side) => side.tracks.map((track) => track.name));
    const shared = shuffled(names.filter((name) => others.includes(name))).slice(0, MOST_PAIRS);
    if (!shared.length) throw new Error("These two have no audio under the same name.");
    context ??= new AudioContext();
    byId("tally").textContent = "Loading the clips.";
    const clips = await Promise.all(shared.map((name) => loadPair(chosen, name)));
    // The length is fixed beforehand and the tally is hidden, since stopping when it looks good would inflate it.
    const pairs = shuffled(Array(Math.ceil(LEAST_PAIRS / clips.length)).fill(clips).flat());
    test = { chosen, clipCount: clips.length, pairs: pairs.map((clip) => ({ ...clip, order: shuffled([0, 1]) })), at: 0, tally: [0, 0, 0] };
    byId("tally").textContent = "";
    showPair();
  }

  function stop() {
    playing?.stop();
    playing = null;
    for (const button of players) button.ariaPressed = false;
  }
  function showPair() {
    stop();
    [byId("setup").hidden, byId("trial").hidden] = [Boolean(test), !test];
    if (!test) return byId("begin").focus();
    test.heard = new Set();
    byId("progress").textContent = `Pair ${test.at + 1} of ${test.pairs.length}`;
    for (const button of votes) button.disabled = true;
    players[0].focus();
  }
  function play(place) {
    stop();
    for (const audio of document.querySelectorAll("audio")) audio.pause();
    const { sounds, gains, order } = test.pairs[test.at], source = new AudioBufferSourceNode(context, { buffer: sounds[order[place]] });
    source.connect(new GainNode(context, { gain: gains[order[place]] })).connect(context.destination);
    source.addEventListener("ended", () => playing === source && stop());
    context.resume();
    (playing = source).start();
    players[place].ariaPressed = true;
    test.heard.add(place);
    for (const button of votes) button.disabled = test.heard.size < 2;
  }
  function vote(place) {
    test.tally[test.pairs[test.at].order[place] ?? 2]++;
    if (++test.at === test.pairs.length) {
      const { chosen, clipCount, tally: [wins, losses, ties] } = test, chance = chanceOfTally(wins, losses);
      const odds = `Guessing gives a tally this uneven in ${chance < 0.001 ? "under 0.1" : Number((100 * chance).toPrecision(2))}% of tests.`;
      const outcome = chance < 0.05 ? `You prefer ${chosen[wins > losses ? 0 : 1].label}, by more than chance.` : "Neither is preferred by more than chance.";
      const scope = `It holds for your ears and ${clipCount > 1 ? `these ${clipCount} clips` : "this one clip"}.`;
      byId("tally").replaceChildren(element("b", {}, outcome), ` ${chosen[0].label}: ${wins}. ${chosen[1].label}: ${losses}. No difference: ${ties}. ${odds} ${scope}`);
      test = null;
    }
    showPair();
  }
  byId("begin").addEventListener("click", () => begin().catch((error) => (byId("tally").textContent = error.message)));
  byId("give-up").addEventListener("click", () => showPair((test = null)));
  players.forEach((button, place) => button.addEventListener("click", () => play(place)));
  votes.forEach((button, place) => button.addEventListener("click", () => vote(place)));
})();

// The listening table: a row for each group of samples, and one control for the step of all of them.
(function () {
  const order = (track) => (track.kind === "text" ? 0 : track.kind !== "audio" ? 3 : track.target ? 1 : 2);
  /** A target holds until the next one. Of any other track, the nearest sample is shown, and marked if it is another step's. */
  function findStep({ steps, target }, step) {
    if (target) return steps.findLast((each) => each <= step) ?? steps[0];
    return steps.reduce((nearest, each) => (Math.abs(each - step) <= Math.abs(nearest - step) ? each : nearest));
  }

  const cellOf = cached((_, { name, kind }) => {
    const caption = element("figcaption", {});
    const audio = element("audio", { controls: "", preload: "metadata", "aria-label": name });
    const picture = element("img", { alt: `${kind === "image" ? "Image" : "Picture of"} ${name}` });
    const quote = element("blockquote", {});
    const figure = element("figure", { class: /^\w+$/.test(kind) ? kind : "" }, caption);
    const player = kind === "motion" ? motionPlayer(name) : {};
    let wantedKey, sample = {}, describe;

    function load(next) {
      sample = next;
      if (sample.audio) {
        // Going on from the same moment makes two steps easy to compare by ear.
        const [playing, moment] = [!audio.paused, audio.currentTime];
        audio.src = sample.audio;
        if (playing) {
          audio.currentTime = moment;
          audio.play().catch(() => {});
        }
      }
      if (sample.picture) picture.src = sample.picture;
      if (sample.motion) player.load(JSON.parse(sample.motion));
      quote.textContent = sample.text ?? (Object.keys(sample).length ? "" : "The run no longer has this sample.");
      if (sample.cells) {
        const table = quote.appendChild(element("table", {}));
        sample.cells.forEach((row, number) => table.insertRow().append(...row.map((cell) => element(number ? "td" : "th", {}, cell))));
      }
      const parts = [[audio, sample.audio], [picture, sample.picture], [quote, quote.firstChild], [player.box, sample.motion]];
      arrange(figure, [caption, ...parts.filter(([, isWanted]) => isWanted).map(([part]) => part)]);
      describe();
    }

    function show(run, track, step, isShared) {
      const own = findStep(track, step), key = sampleKey(run, track, own), hasName = runs.length > 1 && !isShared;
      const isSteady = track.target && track.steps.every((each) => sampleKey(run, track, each) === key);
      describe = () => {
        const words = [hasName && run.name, name, !isSteady && `step ${stepText(own)}`, ...(sample.remarks ?? [])].filter(Boolean).join(" · ");
        const warning = own === step || track.target ? "" : ` (there is none for step ${stepText(step)})`;
        fill(caption, [words, warning, colourOf(run)], () => [hasName ? swatch(colourOf(run)) : "", words, element("b", { class: "warning" }, warning)]);
      };
      if (key === wantedKey) return describe();
      wantedKey = key;
      loadSample(run, track, own).then((next) => key === wantedKey && load(next), () => (wantedKey = null));
    }
    return { figure, show };
  });
  const rowOf = cached(() => element("div", { class: "card row" }));

  const control = byId("step");
  let steps = [], current = null, newest;
  const isPlaying = () => [...document.querySelectorAll("audio")].some((audio) => !audio.paused);
  views.push(() => {
    const shown = shownRuns(), members = shown.flatMap((run) => run.tracks.map((track) => ({ run, track })));
    byId("listening").hidden = !members.length;
    if (!members.length) return;
    const moving = members.filter(({ track }) => !track.target), sources = moving.length ? moving : members;
    steps = [...new Set(sources.flatMap(({ track }) => track.steps))].sort((a, b) => a - b);
    // Unless the reader has chosen a step, it is the newest that all runs have. It waits while something plays.
    const stepsByRun = shown.map((run) => new Set(sources.filter((each) => each.run === run).flatMap(({ track }) => track.steps)));
    newest = steps.findLast((step) => step > steps[0] && stepsByRun.every((own) => !own.size || own.has(step))) ?? steps.at(-1);
    current = findStep({ steps }, choices.step ?? (current !== null && isPlaying() ? current : newest));
    Object.assign(control, { max: steps.length - 1, value: steps.indexOf(current) });
    const isBest = shown.length === 1 && shown[0].best?.step === current;
    byId("step-shown").textContent = stepText(current) + (isBest ? " ★" : "");
    control.setAttribute("aria-valuetext", `step ${current}${isBest ? ", the best" : ""}`);

    const keyOf = ({ run, track }) => sampleKey(run, track, findStep(track, current));
    const isSame = (a, b) => a.track.name === b.track.name && (a.track.target || a.track.kind === "text") && keyOf(a) === keyOf(b);
    arrange(byId("rows"), [...new Set(members.map(({ track }) => track.row))].map((row) => {
      const all = members.filter(({ track }) => track.row === row), names = all.map(({ track }) => track.name);
      all.sort(({ track: a }, { track: b }) => order(a) - order(b) || names.indexOf(a.name) - names.indexOf(b.name));
      // Runs that were given the same target or text show it once.
      const cells = all.filter((member) => all.find((other) => other === member || isSame(member, other)) === member);
      arrange(rowOf(row), cells.map((member, index) => {
        const { run, track } = member, cell = cellOf(JSON.stringify([run.id, track.name, track.kind]), track);
        cell.show(run, track, current, shown.length > 1 && all.filter((other) => isSame(member, other)).length === shown.length);
        cell.figure.classList.toggle("wide", ["text", "motion"].includes(track.kind) || (["spectrogram", "alignment"].includes(track.kind) && shown.length === 1));
        cell.figure.classList.toggle("first", shown.length > 1 && cells[index - 1]?.track.name !== track.name);
        return cell.figure;
      }));
      // A column for each run, as far as they fit.
      const width = `max(min(100%, 17rem), (100% - ${shown.length}rem) / ${shown.length})`;
      rowOf(row).style.gridTemplateColumns = shown.length > 1 ? `repeat(auto-fill, minmax(${width}, 1fr))` : "";
      return rowOf(row);
    }));
  });
  control.addEventListener("input", () => {
    current = steps[control.value];
    choose({ step: current === newest ? null : current });
  });
  document.addEventListener("play", (event) => {
    for (const other of document.querySelectorAll("audio")) if (other !== event.target) other.pause();
  }, true);
})();

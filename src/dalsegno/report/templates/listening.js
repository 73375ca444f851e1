// The listening table: a row for each group of samples, and one control for the step of all of them.
(function () {
  const tracks = runs.flatMap((run) => run.tracks.map((track) => ({ ...track, run: run.name })));
  if (!tracks.length) return;
  const moving = tracks.filter((track) => !track.target);
  const steps = [...new Set((moving.length ? moving : tracks).flatMap((track) => track.samples.map((s) => s.step)))];
  steps.sort((a, b) => a - b);
  const order = (track) => (track.kind === "text" ? 0 : track.kind !== "audio" ? 3 : track.target ? 1 : 2);

  function cell(track) {
    const caption = element("figcaption", {});
    const audio = element("audio", { controls: "", preload: "metadata", "aria-label": track.name });
    const picture = element("img", { alt: `${track.kind === "image" ? "Image" : "Picture of"} ${track.name}` });
    const quote = element("blockquote", {});
    const wide = track.kind === "text" || track.kind === "motion" || (track.kind === "spectrogram" && runs.length === 1);
    const figure = element("figure", { class: `${track.kind}${wide ? " wide" : ""}` }, caption);
    const player = track.kind === "motion" ? motionPlayer(track.name) : {};
    let shown;
    function show(step) {
      const sample = track.samples.findLast((each) => each.step <= step) ?? track.samples[0];
      if (sample === shown) return;
      shown = sample;
      const words = [runs.length > 1 && track.run, track.name, !track.target && `step ${stepText(sample.step)}`, sample.caption];
      caption.textContent = words.filter(Boolean).join(" · ");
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
      quote.textContent = sample.text ?? "";
      for (const [part, wanted] of [[audio, sample.audio], [picture, sample.picture], [quote, sample.text], [player.box, sample.motion]]) {
        if (!wanted) part?.remove();
        else if (!part.parentNode) figure.append(part);
      }
    }
    return { figure, show };
  }

  const cells = [];
  for (const row of new Set(tracks.map((track) => track.row))) {
    const members = tracks.filter((track) => track.row === row).sort((a, b) => order(a) - order(b));
    // Runs that were given the same target show it once.
    const sameTarget = (a, b) => a.target && b.target && a.kind === "audio" && a.samples[0].audio === b.samples[0].audio;
    const own = members.filter((track, index) => !members.slice(0, index).some((other) => sameTarget(track, other))).map(cell);
    cells.push(...own);
    byId("rows").append(element("div", { class: "card row cells" }, ...own.map((each) => each.figure)));
  }

  const control = byId("step");
  function update() {
    const step = steps[control.value];
    const best = runs.length === 1 && runs[0].best?.step === step;
    byId("step-shown").textContent = stepText(step) + (best ? " ★" : "");
    control.setAttribute("aria-valuetext", `step ${step}${best ? ", the best" : ""}`);
    for (const each of cells) each.show(step);
  }
  control.max = steps.length - 1;
  control.value = control.max;
  control.addEventListener("input", update);
  document.addEventListener("play", (event) => {
    for (const other of document.querySelectorAll("audio")) if (other !== event.target) other.pause();
  }, true);
  update();
  byId("listening").hidden = false;
})();

// The data of `dalsegno watch`, which is asked for again every second.
async function ask(path, values) {
  const answer = await fetch(`${path}?${new URLSearchParams(values)}`);
  if (!answer.ok) throw new Error(await answer.text());
  return answer.json();
}
const loadSample = (run, track, step) => ask("sample", { run: run.id, name: track.name, step, restarts: run.restarts.length });
/** A restart may have logged a step anew. */
const sampleKey = (run, track, step) => JSON.stringify([run.id, track.name, step, run.restarts.length]);

(async function () {
  let [version, wake, isFirst] = [0, () => {}, true];
  const wanted = (run) => JSON.stringify([run.version, zoomRange()]);
  const outdated = () => shownRuns().filter((run) => run.loaded !== wanted(run));
  views.push(() => outdated().length && wake());
  document.addEventListener("visibilitychange", () => wake());

  async function refresh() {
    const listed = await ask("runs", { after: version });
    const [known, before] = [new Map(runs.map((run) => [run.id, run])), shownRuns()];
    const places = new Map(before.map((run) => [run, choices.shown[run.name]]));
    runs = listed.runs.map((each) => Object.assign(known.get(each.id) ?? { curves: [], tracks: [] }, each));
    version = Math.max(version, ...runs.map((run) => run.version));
    // A run's name grows when another turns up in a folder further out.
    if (!isFirst) choices.shown = Object.fromEntries(runs.filter((run) => places.has(run)).map((run) => [run.name, places.get(run)]));
    const isNew = (run) => !known.has(run.id) && listed.shown.includes(run.id) && !(isFirst && shownRuns().length);
    if (runs.some(isNew)) setShown(runs.filter((run) => isShown(run) || isNew(run)));
    isFirst = false;
    for (const run of outdated()) {
      const [key, range] = [wanted(run), zoomRange()];
      const steps = range ? { from: Math.floor(range[0]), to: range[1] } : {};
      Object.assign(run, await ask("run", { run: run.id, ...steps }), { loaded: key });
      run.curves.forEach(unpackCurve);
    }
    byId("status").textContent = runs.length ? "" : "There is no run here yet. It will appear when it starts.";
    render();
  }

  for (;;) {
    let failed = false;
    await refresh().catch((error) => {
      failed = true;
      const cause = error instanceof TypeError ? "dalsegno watch does not answer. Has it or the tunnel been stopped?" : error.message;
      byId("status").textContent = `This page is not up to date. ${cause}`;
    });
    if (failed || !outdated().length) await new Promise((resolve) => setTimeout((wake = resolve), document.hidden ? 10_000 : 1000));
  }
})();

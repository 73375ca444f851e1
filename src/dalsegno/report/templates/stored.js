// The data of a report that is a file.
let samples;
const loadSample = async (run, track, step) => samples[sampleKey(run, track, step)];
/** Equal samples have equal keys. */
const sampleKey = (run, track, step) => track.samples.find((each) => each[0] === step)[1];

(async function () {
  const packed = await fetch(`data:application/gzip;base64,${byId("data").textContent}`);
  const data = await new Response(packed.body.pipeThrough(new DecompressionStream("gzip"))).json();
  ({ runs, samples } = data);
  for (const run of runs) {
    run.curves.forEach(unpackCurve);
    for (const track of run.tracks) track.steps = track.samples.map(([step]) => step);
  }
  setShown(shownRuns().length ? shownRuns() : runs.filter((run) => data.shown.includes(run.id)));
})();

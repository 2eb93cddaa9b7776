// Asks for the next frame only once the last one is shown, so a slow page skips frames and never falls behind.
const element = (id) => document.getElementById(id);
// The server answers within about a second, even if it has no new frame.
const PATIENCE_MS = 4000;
const RETRY_MS = 500;
let state = { count: 0, names: [] };
let latest = null;

function row({ id, object, probability, position, unit }, holds) {
  const tr = document.createElement("tr");
  const place = position && `${position.map((x) => x.toFixed(2)).join(", ")} ${unit === "m" ? "m" : "diam."}`;
  const cells = !holds ? ["unknown", ""] : position ? [probability.toFixed(3), place] : ["lost", ""];
  for (const text of [id, object, ...cells]) tr.insertCell().textContent = text;
  tr.className = holds && position ? "" : "lost";
  return tr;
}

function situation(connected) {
  if (state.ending) return state.ending;
  if (!connected) return { kind: "offline", text: "No connection to viewsphere. Trying again; is it still running?" };
  if (state.silence) return { kind: "silent", text: `No new frame for ${Math.floor(state.silence)} s` };
  if (!latest) return { kind: "waiting", text: "Waiting for the first frame" };
  const rate = latest.rate ? `, ${latest.rate.toFixed(1)} frames a second` : "";
  return { kind: "running", text: `Frame ${latest.frame}${rate}` };
}

function show(connected) {
  const { kind, text } = situation(connected);
  const objects = latest?.objects ?? [];
  const holds = ["running", "finished", "stopped"].includes(kind);
  const more = state.names.length - 5;
  const names = state.names.slice(0, 5).join(", ") + (more > 0 ? ` and ${more} more` : "");
  document.body.className = kind;
  element("source").textContent = state.source ?? "viewsphere";
  element("status").textContent = text + (latest && state.ending && holds ? ` This is frame ${latest.frame}.` : "");
  element("objects").replaceChildren(...objects.map((object) => row(object, holds)));
  element("empty").textContent = objects.length || !holds || !latest ? "" : `Nothing found in this frame. Searched for: ${names}.`;
}

function showPicture(jpeg) {
  const picture = element("picture");
  return new Promise((done) => {
    picture.onload = picture.onerror = done;
    picture.src = `data:image/jpeg;base64,${jpeg}`;
    picture.hidden = false;
  });
}

// It goes on asking after the end, which tells the server that the page is still open.
async function watch() {
  for (;;) {
    try {
      state = await (await fetch(String(state.count), { signal: AbortSignal.timeout(PATIENCE_MS) })).json();
    } catch {
      if (state.ending) return;
      show(false);
      await new Promise((done) => setTimeout(done, RETRY_MS));
      continue;
    }
    latest = state.latest ?? latest;
    if (state.latest) await showPicture(latest.picture);
    show(true);
  }
}

watch();

// Asks for the next frame only once the last one is shown, so a slow page skips frames and never falls behind.
const element = (id) => document.getElementById(id);

function row({ id, object, probability, position, unit }) {
  const tr = document.createElement("tr");
  const place = position ? `${position.map((x) => x.toFixed(2)).join(", ")} ${unit === "m" ? "m" : "diam."}` : "";
  for (const text of [id, object, position ? probability.toFixed(3) : "lost", place]) tr.insertCell().textContent = text;
  tr.className = position ? "" : "lost";
  return tr;
}

async function show(state) {
  element("source").textContent = state.source;
  if (!state.picture) return;
  const picture = element("picture");
  picture.src = `data:image/jpeg;base64,${state.picture}`;
  await picture.decode();
  picture.hidden = false;
  element("objects").replaceChildren(...state.objects.map(row));
  element("status").textContent = `Frame ${state.frame}` + (state.rate ? `, ${state.rate.toFixed(1)} frames a second` : "");
}

async function watch() {
  try {
    for (let state = { count: 0 }; !state.ended; await show(state)) {
      state = await (await fetch(String(state.count))).json();
    }
  } finally {
    element("status").textContent += ". Tracking has ended.";
  }
}

watch();

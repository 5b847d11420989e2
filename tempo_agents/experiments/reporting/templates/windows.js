// The grid of windows and its player. Names reach the page through textContent alone.
const byId = (id) => document.getElementById(id);
const conditions = JSON.parse(byId("data").textContent);
const causes = JSON.parse(byId("causes").textContent);
const FRAME_MS = 200;
let timer;

function add(parent, tag, text = "") {
  const child = parent.appendChild(document.createElement(tag));
  child.textContent = text;
  return child;
}

// Show one picture of a sheet that has `columns` by `rows` of them.
function showTile(element, path, column, columns, row = 0, rows = 1) {
  const place = (index, count) => `${(100 * index) / Math.max(count - 1, 1)}%`;
  element.classList.add("tile");
  element.style.background = `url(${path}) ${place(column, columns)} ${place(row, rows)} / ${100 * columns}% ${100 * rows}%`;
}

function drawGrid() {
  const condition = conditions[byId("condition").selectedIndex];
  const compared = condition.arms.some((arm) => !arm.floor) ? condition.arms.filter((arm) => !arm.floor) : condition.arms;
  const grid = byId("grid");
  grid.replaceChildren();
  const header = add(grid, "tr");
  for (const name of ["window", ...condition.arms.map((arm) => arm.name)]) add(header, "th", name);
  condition.windows.forEach((index, place) => {
    const failures = compared.filter((arm) => !arm.success[place]).length;
    const shown = { all: true, failures: failures > 0, disagree: failures > 0 && failures < compared.length };
    if (!shown[byId("filter").value]) return;
    const row = add(grid, "tr");
    add(row, "td", index);
    for (const arm of condition.arms) {
      const button = add(add(row, "td"), "button", arm.success[place] ? `✓ ${arm.steps[place]}` : "✗");
      button.className = arm.success[place] ? "reached" : "missed";
      button.title = arm.failure?.[place] ?? "";
      button.onclick = () => play(condition, arm, place);
    }
  });
  byId("count").textContent = `${grid.rows.length - 1} of ${condition.windows.length} windows`;
}

function play(condition, arm, place) {
  const film = arm.films[place];
  const index = condition.windows[place];
  const facts = [arm.success[place] ? `Reached in ${arm.steps[place]} steps.` : "Not reached."];
  if (arm.failure?.[place]) facts.push(`Cause: ${arm.failure[place]}. ${causes[arm.failure[place]]}`);
  if (arm.success_at_end) facts.push(arm.success_at_end[place] ? "At the goal at the end." : "Not at the goal at the end.");
  if (arm.final_error?.[place] != null) facts.push(`Final error: ${arm.final_error[place].toPrecision(3)}.`);
  if (!film) facts.push(arm.floor ? "Floors are not recorded." : "This episode was not kept.");
  byId("heading").textContent = `${arm.name}, window ${index}`;
  byId("facts").textContent = facts.join(" ");
  byId("replay").textContent = condition.replay.join(index);
  byId("film").hidden = !film;
  byId("copy").textContent = "Copy";
  for (const id of ["plans", "plans-note"]) byId(id).replaceChildren();
  if (film) playFilm(film);
  if (film?.plans) showPlans(film);
  byId("player").showModal();
}

function playFilm(film) {
  const slider = byId("slider");
  const tiles = film.steps.length + 1;
  const show = (frame) => {
    slider.value = frame;
    showTile(byId("frame"), film.frames, frame + 1, tiles);
    byId("step").textContent = `step ${film.steps[frame]}`;
  };
  const run = (playing) => {
    clearInterval(timer);
    if (playing) timer = setInterval(() => show((slider.valueAsNumber + 1) % film.steps.length), FRAME_MS);
    byId("pause").textContent = playing ? "Pause" : "Play";
    byId("pause").onclick = () => run(!playing);
  };
  slider.max = film.steps.length - 1;
  slider.oninput = () => {
    run(false);
    show(slider.valueAsNumber);
  };
  showTile(byId("goal"), film.frames, 0, tiles);
  show(0);
  run(true);
}

function showPlans(film) {
  const table = byId("plans");
  const some = film.plans.length < film.plans_made;
  byId("plans-note").textContent =
    (some ? `${film.plans.length} of its ${film.plans_made} plans, spread over the episode. ` : "Each of its plans. ") +
    "The imagined cost is where the model expected a plan to end, and the realised cost where it did.";
  ["plan made at step", "cost before it", "imagined cost after it", "realised cost"].forEach((label, column) => {
    const row = add(table, "tr");
    add(row, "th", label);
    for (const plan of film.plans) add(row, "td", column ? Number(plan[column].toPrecision(3)) : plan[column]);
  });
  film.rows.forEach((label, line) => {
    const row = add(table, "tr");
    add(row, "th", label);
    film.plans.forEach((_, column) =>
      showTile(add(add(row, "td"), "div"), film.imagined, column, film.plans.length, line, film.rows.length),
    );
  });
}

byId("copy").onclick = async () => {
  getSelection().selectAllChildren(byId("replay"));
  await navigator.clipboard?.writeText(byId("replay").textContent).then(() => (byId("copy").textContent = "Copied"));
};
byId("player").onclose = () => clearInterval(timer);
byId("condition").onchange = byId("filter").onchange = drawGrid;
drawGrid();

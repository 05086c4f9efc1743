// The replay player. Positions and headings are interpolated linearly between frames.
const getElement = (id) => document.getElementById(id);
const replays = JSON.parse(getElement("episodes").textContent);
const [player, episodeSelect, playButton, speedSelect, slider] =
  ["player", "episode", "play", "speed", "slider"].map(getElement);
const STEP_SECONDS_BY_KEY = { ArrowLeft: -0.1, ArrowDown: -0.1, ArrowRight: 0.1, ArrowUp: 0.1 };
// `progress` runs from 0 to 1. `markerSize` is in metres, and `animationId` is null while paused.
let replay, progress, markerSize, animationId = null;

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const getDuration = () => replay.time.at(-1);

function setAttributes(id, attributes) {
  for (const [name, value] of Object.entries(attributes)) getElement(id).setAttribute(name, value);
}

function loadSelectedReplay() {
  replay = replays[episodeSelect.selectedIndex];
  const { half_length: length, width, goal_width, area_depth, area_width } = replay.pitch;
  const goalDepth = 0.04 * length, margin = Math.max(1.3 * goalDepth, 1.1 * replay.capture_radius);
  const minX = Math.min(0, ...replay.ball_x, ...replay.keeper_x) - goalDepth;
  const viewBox = [minX, -width / 2 - goalDepth, length - minX + margin, width + 2 * goalDepth];
  markerSize = length / 70;
  setAttributes("pitch", { viewBox: viewBox.join(" ") });
  setAttributes("field", { x: 0, y: -width / 2, width: length, height: width });
  setAttributes("area", { x: length - area_depth, y: -area_width / 2, width: area_depth, height: area_width });
  setAttributes("goal", { x: length, y: -goal_width / 2, width: goalDepth, height: goal_width });
  setAttributes("ball", { r: length / 110 });
  getElement("observations").hidden = !replay.observations.length;
  getElement("cell-name").textContent = replay.cell_name;
  getElement("description").textContent = replay.description;
  getElement("outcome").textContent = replay.outcome;
  seekTo(0);
}

function interpolateField(field, time) {
  const times = replay.time, values = replay[field];
  const nextIndex = times.findIndex((frameTime) => frameTime >= time);
  const previousIndex = Math.max(nextIndex - 1, 0);
  const weight = (time - times[previousIndex]) / (times[nextIndex] - times[previousIndex]) || 0;
  return values[previousIndex] + weight * (values[nextIndex] - values[previousIndex]);
}

/** Return [x, y] in metres of `entity`, which is "ball" or "keeper". */
function getPosition(entity, time) {
  return [interpolateField(`${entity}_x`, time), interpolateField(`${entity}_y`, time)];
}

function drawPath(id, entity, startTime, endTime) {
  const framePoints = replay.time.flatMap((time, index) =>
    time > startTime && time < endTime ? [[replay[`${entity}_x`][index], replay[`${entity}_y`][index]]] : []);
  const points = [getPosition(entity, startTime), ...framePoints, getPosition(entity, endTime)];
  setAttributes(id, { points: points.join(" ") });
}

/** Return the direction of the ball's motion at `time`, in degrees. */
function getBallDirection(time) {
  const index = clamp(replay.time.findLastIndex((frameTime) => frameTime <= time), 0, replay.time.length - 2);
  const [dx, dy] = [replay.ball_x, replay.ball_y].map((values) => values[index + 1] - values[index] || 0);
  return (Math.atan2(dy, dx) * 180) / Math.PI;
}

/** Draw `text` at `offset` metres from [x, y] along the y axis, clamped to the pitch. */
function drawActionLabel(id, text, [x, y], offset) {
  const label = getElement(id), { half_length: length, width } = replay.pitch, fontSize = 3 * markerSize;
  label.textContent = text;
  setAttributes(id, { "font-size": fontSize, "dominant-baseline": "central" });
  const textWidth = label.getComputedTextLength();
  setAttributes(id, {
    x: clamp(x - textWidth / 2, 0, length - textWidth - markerSize),
    y: -clamp(y + offset + Math.sign(offset) * fontSize, -width / 2, width / 2),
  });
}

/** Draw a circle of radius `r` where `role` last saw `entity`, if its sensor has errors. */
function drawObservation(role, entity, time, r) {
  const seen = replay.observations.findLast((candidate) => candidate.role === role && candidate.time <= time);
  setAttributes(`${role}-sees-${entity}`, seen ? { cx: seen[`${entity}_x`], cy: seen[`${entity}_y`], r } : { r: 0 });
}

function renderFrame(newProgress) {
  progress = slider.value = clamp(newProgress, 0, 1);
  const time = progress * getDuration(), isKicked = time >= (replay.kick_time ?? Infinity);
  const dribbleTime = isKicked ? replay.kick_time : time;
  drawPath("dribble-path", "ball", 0, dribbleTime);
  drawPath("shot-path", "ball", dribbleTime, time);
  drawPath("keeper-path", "keeper", 0, time);

  const [cx, cy] = getPosition("ball", time), keeperPosition = getPosition("keeper", time);
  const shooterPosition = getPosition("ball", dribbleTime);
  const transform = `translate(${shooterPosition}) scale(${markerSize})`;
  const keeperRotation = `rotate(${interpolateField("heading", time)})`;
  setAttributes("ball", { cx, cy });
  setAttributes("shooter", { transform: `${transform} rotate(${getBallDirection(dribbleTime)})` });
  setAttributes("kick", { transform, visibility: isKicked ? "visible" : "hidden" });
  setAttributes("keeper", { transform: `translate(${keeperPosition}) ${keeperRotation} scale(${replay.capture_radius})` });
  drawObservation("keeper", "ball", time, markerSize);
  drawObservation("shooter", "ball", time, markerSize);
  drawObservation("shooter", "keeper", time, replay.capture_radius);

  // The labels are on the outer sides of the two players, so that they do not overlap.
  const decision = replay.decisions.findLast((candidate) => candidate.time <= time);
  const side = shooterPosition[1] >= keeperPosition[1] ? 1 : -1;
  drawActionLabel("shooter-action", decision?.shooter ?? "", shooterPosition, side * 2 * markerSize);
  drawActionLabel("keeper-action", decision?.keeper ?? "", keeperPosition, -side * (replay.capture_radius || markerSize));
  // A screen reader announces every assignment to this live region.
  const actions = getElement("actions"), caption = decision?.caption ?? "";
  if (actions.textContent !== caption) actions.textContent = caption;
  getElement("outcome").hidden = progress < 1;
  getElement("clock").textContent = slider.ariaValueText = `${time.toFixed(2)} / ${getDuration().toFixed(2)} s`;
}

function startPlayback() {
  if (progress === 1) renderFrame(0);
  let previousTimestamp;
  const advanceFrame = (timestamp) => {
    const elapsedMilliseconds = timestamp - (previousTimestamp ?? timestamp);
    renderFrame(progress + (speedSelect.value * elapsedMilliseconds) / (1000 * getDuration() || 1));
    previousTimestamp = timestamp;
    if (progress < 1) animationId = requestAnimationFrame(advanceFrame);
    else pausePlayback();
  };
  animationId = requestAnimationFrame(advanceFrame);
  playButton.textContent = playButton.dataset.pause;
}

function pausePlayback() {
  cancelAnimationFrame(animationId);
  animationId = null;
  playButton.textContent = playButton.dataset.play;
}

function togglePlayback() {
  if (animationId === null) startPlayback();
  else pausePlayback();
}

function seekTo(newProgress) {
  pausePlayback();
  renderFrame(newProgress);
}

episodeSelect.addEventListener("change", loadSelectedReplay);
playButton.addEventListener("click", togglePlayback);
slider.addEventListener("input", () => seekTo(Number(slider.value)));
slider.addEventListener("keydown", (event) => {
  const isSpace = event.key === " ";
  if (!(isSpace || event.key in STEP_SECONDS_BY_KEY) || event.altKey || event.metaKey) return;
  event.preventDefault();
  if (!isSpace) seekTo(progress + STEP_SECONDS_BY_KEY[event.key] / getDuration());
  else if (!event.repeat) togglePlayback();
});
// The browser would scroll only the focused control into view, and not the pitch.
player.addEventListener("focusin", ({ target }) => {
  if (target.matches(":focus-visible")) player.scrollIntoView({ block: "nearest" });
});
// After back navigation, the browser restores the selected option only after this script has run.
addEventListener("pageshow", () => setTimeout(loadSelectedReplay));
loadSelectedReplay();

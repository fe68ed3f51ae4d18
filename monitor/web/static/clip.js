// Moves a line along the score curve as the clip plays, and says so if the clip cannot be played.
// Media events do not bubble, and the clip may arrive after the page: so they are captured.
addEventListener("timeupdate", ({ target: video }) => {
  const chart = document.querySelector(".chart");
  if (!chart) return;
  const [since, until] = [Number(chart.dataset.since), Number(chart.dataset.until)];
  const across = (Number(video.dataset.start) + video.currentTime - since) / (until - since);
  document.body.style.setProperty("--playhead", `${100 * Math.min(1, Math.max(0, across))}%`);
}, true);

function showWhetherPlayable() {
  document.getElementById("unplayable").hidden = !document.querySelector("video")?.error;
}
addEventListener("error", showWhetherPlayable, true);
showWhetherPlayable();

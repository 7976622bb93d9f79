import { bindKeys } from "./keys.js";
import { Viewer } from "./app.js";

// The modules are joined into one script, so this waits until all of them have been defined.
addEventListener("DOMContentLoaded", () => {
  const viewer = new Viewer();
  bindKeys(viewer);
  viewer.start();
});

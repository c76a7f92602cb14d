const form = document.getElementById("review-form");
const find = (selector) => form.querySelector(selector);
const { images, classes } = JSON.parse(find("[type='application/json']").textContent);
const [field, viewport, picture] = ["input", ".viewport", ".viewport img"].map(find);
// All file:// pages may share one localStorage.
const storageKey = `keras-fact-review:${location.pathname}:${form.dataset.digest}`;
const UNSURE = "unsure";
const PAN_STEPS = { arrowleft: [-60, 0], arrowright: [60, 0], arrowup: [0, -60], arrowdown: [0, 60] };

// `edits` is the undo stack of [image index, answer]. An answer is a class index, a value or UNSURE.
let { edits, index } = loadState() ?? { edits: [], index: 0 };
let zoom = 1;
let matches = [];

function loadState() {
  try {
    return JSON.parse(localStorage.getItem(storageKey));
  } catch {
    return null;
  }
}

function storeState() {
  try {
    localStorage.setItem(storageKey, JSON.stringify({ edits, index }));
  } catch {
    find(".error").textContent = "This browser does not store your progress. Save before you leave.";
  }
}

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const createImage = (src) => createElement("img", { src, alt: "" });
const getAnswer = (imageIndex) => edits.findLast(([i]) => i === imageIndex)?.[1];
const getState = (answer) => (answer === undefined ? "unlabeled" : answer === UNSURE ? UNSURE : "labeled");
const describeAnswer = (answer) => classes[answer]?.name ?? String(answer ?? "unlabeled");
const normalizeText = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").replaceAll("_", " ").trim().toLowerCase();

// A class that is named by a digit has that digit as its key.
const freeKeys = [..."1234567890"].filter((key) => !classes.some(({ name }) => name === key));
const classKeys = field ? [] : classes.map(({ name }) => (/^\d$/.test(name) ? name : freeKeys.shift()));
const classButtons = classes.map(({ name, examples }, i) =>
  createElement("button", { type: "button", onclick: (event) => chooseClass(i, event) },
    createElement("kbd", {}, classKeys[i] ?? ""),
    createElement("span", { className: "name" }, name),
    createElement("span", { className: "examples", title: "Source examples" }, ...examples.map(createImage))));
const stripButtons = images.map(({ uri }, i) =>
  createElement("button", { type: "button", onclick: () => showImage(i) }, createImage(uri), createElement("span")));

function showImage(imageIndex) {
  const strip = find(".strip");
  index = Math.max(0, Math.min(imageIndex, images.length - 1));
  const answers = images.map((_, i) => getAnswer(i));
  const countState = (state) => answers.filter((answer) => getState(answer) === state).length;
  stripButtons.forEach((button, i) => {
    button.dataset.state = getState(answers[i]);
    button.lastChild.textContent = answers[i] === undefined ? "–" : describeAnswer(answers[i]);
    button.title = button.ariaLabel = `Image ${i + 1}: ${describeAnswer(answers[i])}`;
    button.ariaCurrent = i === index;
    button.tabIndex = i === index ? 0 : -1;
  });
  classButtons.forEach((button, i) => (button.ariaPressed = i === answers[index]));
  if (strip.contains(document.activeElement)) stripButtons[index].focus({ preventScroll: true });
  strip.scrollLeft = stripButtons[index].offsetLeft - strip.clientWidth / 2;
  picture.src = images[index].uri;
  find(".path").textContent = `File: ${images[index].path}`;
  find(".caption").textContent = `Image ${index + 1} of ${images.length}: ${describeAnswer(answers[index])}`;
  find(".progress").textContent =
    `${countState("labeled")} of ${images.length} labeled` +
    (countState(UNSURE) ? `, ${countState(UNSURE)} unsure` : "") +
    (countState("unlabeled") ? "" : ". Ready to save.");
  find("[data-key=u]").ariaDisabled = !edits.length;
  find(".message").textContent = "";
  if (field) field.value = "";
  filterClasses();
  setZoom(1);
  storeState();
}

/** Show the classes whose names contain the query. An exact match is first, then the prefixes. */
function filterClasses() {
  const query = normalizeText(field?.value ?? "");
  const getRank = ({ name }) =>
    name === field?.value ? 0 : normalizeText(name) === query ? 1 : normalizeText(name).startsWith(query) ? 2 : 3;
  matches = [...classes.keys()].filter((i) => normalizeText(classes[i].name).includes(query));
  if (query) matches.sort((a, b) => getRank(classes[a]) - getRank(classes[b]));
  find(".error").textContent = classes.length && !matches.length ? "No class matches." : "";
  if (!field) return;
  // Reinserting the focused button would move the focus out of the form.
  if (classButtons.includes(document.activeElement)) form.focus({ preventScroll: true });
  find(".classes").replaceChildren(...matches.map((i) => classButtons[i]));
  find(".classes").scrollTop = 0;
  matches.forEach((i, rank) => {
    classButtons[i].tabIndex = rank ? -1 : 0;
    classButtons[i].firstChild.textContent = query && !rank ? "Enter" : "";
  });
}

/** Record `answer` for the current image, and show the next image that has none. */
function recordAnswer(answer) {
  edits.push([index, answer]);
  const following = images.map((_, i) => (index + i) % images.length);
  showImage(following.find((i) => getAnswer(i) === undefined) ?? index);
}

function chooseClass(classIndex, event) {
  recordAnswer(classIndex);
  // `detail` is 0 for a key press. After a tap, the focus would open the on-screen keyboard.
  if (!event.detail) field?.focus();
}

function submitField() {
  const text = field.value.trim().replace("−", "-");
  const value = Number(text.replace(",", "."));
  if (!text) return;
  if (classes.length) {
    if (matches.length) recordAnswer(matches[0]);
  } else if (/^[-+]?[1-9]\d{0,2},\d{3}$/.test(text)) {
    find(".error").textContent = `${text} is ambiguous. Type ${text.replace(",", "")} or ${value}.`;
  } else if (/^[-+]?[\d.,]+(e[-+]?\d+)?$/i.test(text) && Number.isFinite(Math.fround(value))) {
    recordAnswer(Math.fround(value) && value);
  } else {
    find(".error").textContent = "Type a number such as -1250.5, with no unit or thousands separator.";
  }
}

/** Set the magnification, and center the point at the fractions `x` and `y` of the image. */
function setZoom(factor, x = 0.5, y = 0.5) {
  zoom = factor > 4 ? 1 : factor;
  viewport.style.setProperty("--zoom", zoom);
  viewport.scrollTo(x * picture.width - viewport.clientWidth / 2, y * picture.height - viewport.clientHeight / 2);
}

function formatLabel(answer) {
  if (getState(answer) !== "labeled") return "";
  // The reader may reject three decimals, as in 1.125, because they resemble a thousands group.
  return classes[answer]?.cell ?? String(answer).replace(/\.\d{3}$/, "$&0");
}

function saveLabels() {
  if (!classes.length) submitField();
  const rows = images.map(({ cell }, i) => `${cell},${formatLabel(getAnswer(i))}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeffpath,label\r\n", ...rows], { type: "text/csv" }));
  createElement("a", { href, download: "review.csv" }).click();
  find(".message").textContent =
    "Next, pass the downloaded review.csv as --support_set (in Python, as support_set=).";
  find(".message").scrollIntoView({ block: "nearest" });
}

function moveClassFocus(step) {
  const targets = [field, ...find(".classes").children];
  targets[targets.indexOf(document.activeElement) + step]?.focus();
}

const actions = {
  arrowleft: () => showImage(index - 1),
  arrowright: () => showImage(index + 1),
  "?": () => recordAnswer(UNSURE),
  u: () => edits.length && showImage(edits.pop()[0]),
  z: () => setZoom(2 * zoom),
  s: saveLabels,
  escape: () => (setZoom(1), form.focus({ preventScroll: true })),
  ...(field && { "/": () => field.focus() }),
  ...Object.fromEntries(classKeys.map((key, i) => [key, () => recordAnswer(i)])),
};

/** Return the function that `key` runs in `target`, or nothing if the browser should handle it. */
function findAction(key, target) {
  const isInSearch = field && classes.length && find(".choices").contains(target);
  if (isInSearch && key === "arrowdown") return () => moveClassFocus(1);
  if (isInSearch && key === "arrowup") return () => moveClassFocus(-1);
  if (target !== field) return zoom > 1 && PAN_STEPS[key] ? () => viewport.scrollBy(...PAN_STEPS[key]) : actions[key];
  if (key === "enter") return submitField;
  return (field.value ? ["escape"] : ["escape", "?", "arrowleft", "arrowright"]).includes(key) && actions[key];
}

form.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const action = findAction(event.key.toLowerCase(), event.target);
  // A held key must not label a series of images.
  const isHeld = event.repeat && !event.key.startsWith("Arrow");
  if (action || (isHeld && event.key === "Enter")) event.preventDefault();
  if (action && !isHeld) action();
};
for (const button of form.querySelectorAll("[data-key]")) {
  button.onclick = actions[button.dataset.key] ?? submitField;
}
if (field) field.oninput = filterClasses;
picture.onclick = ({ offsetX, offsetY }) => setZoom(2 * zoom, offsetX / picture.width, offsetY / picture.height);
find(".classes").append(...classButtons);
find(".strip").append(...stripButtons);
showImage(index);

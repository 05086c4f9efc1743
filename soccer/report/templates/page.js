// Figure downloads, links to the result directory, and printing.
const PNG_DPI = 300;
// A pHYs chunk for 300 dpi, with its CRC. It gives the image its printed size in Word.
const PNG_DENSITY_CHUNK = "\0\0\0\x09pHYs\0\0\x2e\x23\0\0\x2e\x23\x01\x78\xa5\x3f\x76";
const PNG_HEADER_LENGTH = 33;

/** Return a data URL of the embedded `image` in `format`. An SVG is rasterized for "png". */
function buildDataUrl(image, format) {
  if (image.src.startsWith(`data:image/${format}`)) return image.src;
  const canvas = document.createElement("canvas");
  canvas.width = Math.round(PNG_DPI * image.style.getPropertyValue("--inches"));
  canvas.height = Math.round((canvas.width * image.naturalHeight) / image.naturalWidth);
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  const bytes = atob(canvas.toDataURL().split(",")[1]);
  const header = bytes.slice(0, PNG_HEADER_LENGTH), body = bytes.slice(PNG_HEADER_LENGTH);
  return `data:image/png;base64,${btoa(header + PNG_DENSITY_CHUNK + body)}`;
}

// Browsers ignore the download attribute of a file: URL, so these links use the embedded data.
for (const link of document.querySelectorAll("a[data-format]")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    const image = link.closest("figure").querySelector("img");
    const href = link.dataset.url ?? buildDataUrl(image, link.dataset.format);
    const download = link.getAttribute("href").split("/").at(-1);
    Object.assign(document.createElement("a"), { href, download }).click();
  });
}

// A file: page cannot use fetch, so loading a figure tests whether the result directory exists.
const standaloneNote = document.getElementById("standalone");
const imageLink = document.querySelector("a[data-format=svg], a[data-format=png]");
if (imageLink) {
  const probeImage = new Image();
  probeImage.addEventListener("error", () => {
    standaloneNote.hidden = false;
    for (const element of document.querySelectorAll(".external")) element.hidden = true;
  });
  probeImage.src = imageLink.href;
} else {
  standaloneNote.hidden = false;
}

// A collapsed table would be missing from the printed page.
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("#tables details")) details.open = true;
});

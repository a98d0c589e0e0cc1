/* Reducing a photo on the phone, so that the service judges it as it would the original. */
const MIN_LONGER_SIDE = 1280;
const JPEG_QUALITY = 0.9;

/* Splits a JPEG into its EXIF segment and the parts that hold its pixels. Gives null for any other
   file, and for one that is cut short: a browser would fill in the rest, and hide the fault. */
function splitJpeg(buffer) {
  const bytes = new Uint8Array(buffer);
  if (bytes[0] !== 0xff || bytes[1] !== 0xd8) return null;
  const parts = [];
  let exif = null;
  let at = 2;
  while (bytes[at] === 0xff && bytes[at + 1] !== 0xda) {
    const segment = bytes.subarray(at, at + 2 + bytes[at + 2] * 256 + bytes[at + 3]);
    if (segment.length < 4) return null;
    if (segment[1] === 0xe1 && String.fromCharCode(...segment.subarray(4, 8)) === "Exif") exif ??= segment;
    else if (segment[1] !== 0xe1 && segment[1] !== 0xe2) parts.push(segment);
    at += segment.length;
  }
  let end = at;
  while (end >= 0 && !(bytes[end] === 0xff && bytes[end + 1] === 0xd9)) end = bytes.indexOf(0xff, end + 1);
  if (bytes[at] !== 0xff || end < 0) return null;
  return { exif, parts: [...parts, bytes.subarray(at, end + 2)] };
}

const joinJpeg = (parts) => new Blob([Uint8Array.of(0xff, 0xd8), ...parts], { type: "image/jpeg" });

async function loadImage(blob) {
  const image = new Image();
  try {
    await new Promise((onload, onerror) => Object.assign(image, { onload, onerror, src: URL.createObjectURL(blob) }));
  } finally {
    URL.revokeObjectURL(image.src);
  }
  return image;
}

/* Shrinks by half at most in each step, as some browsers would otherwise skip pixels. */
function draw(source, width, height, scale) {
  const step = Math.max(scale, 0.5);
  const canvas = document.createElement("canvas");
  [canvas.width, canvas.height] = [width, height].map((side) => Math.max(1, Math.round(side * step)));
  const context = canvas.getContext("2d");
  context.imageSmoothingQuality = "high";
  context.drawImage(source, 0, 0, canvas.width, canvas.height);
  return step > scale ? draw(canvas, canvas.width, canvas.height, scale / step) : canvas;
}

async function encode(canvas) {
  const blob = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", JPEG_QUALITY));
  return blob.arrayBuffer();
}

/* Halves a photo, but never below the size at which the model sees it (`Preprocessing.resized`).
   The service decodes a JPEG at a half, a quarter or an eighth, so it then measures the same pixels.
   Any other factor would change the measure of blur. */
function scaleFor(width, height, { minSize, maxSize }) {
  const [shorter, longer] = [Math.min(width, height), Math.max(width, height)];
  const model = Math.min(minSize ? minSize / shorter : 1, maxSize / longer);
  return Math.min(1, 2 ** Math.ceil(Math.log2(Math.max(model, MIN_LONGER_SIDE / longer))));
}

/* The pixels are decoded without EXIF data or a colour profile, so the browser neither turns nor
   recolours them. The EXIF data then go back whole: they date the photo and set it upright.
   A file that cannot be reduced is sent as it is, and the service says what is wrong with it. */
async function reduce(original, sizes) {
  try {
    const { exif, parts } = splitJpeg(original);
    const image = await loadImage(joinJpeg(parts));
    const scale = scaleFor(image.width, image.height, sizes);
    if (scale === 1) return original;
    const reduced = splitJpeg(await encode(draw(image, image.width, image.height, scale)));
    const result = await joinJpeg([exif ?? "", ...reduced.parts]).arrayBuffer();
    return result.byteLength < original.byteLength ? result : original;
  } catch {
    return original;
  }
}

async function thumbnailOf(bytes) {
  try {
    const image = await loadImage(new Blob([bytes]));
    const scale = Math.min(1, 160 / Math.max(image.width, image.height));
    return draw(image, image.width, image.height, scale).toDataURL("image/jpeg");
  } catch {
    return "";
  }
}

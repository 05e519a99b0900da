// Image files, made ready to go with a message.

const LARGE_BYTES = 1_000_000;
const LONGEST_SIDE = 2048;

const asDataUrl = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = reject;
    reader.readAsDataURL(file);
  });

/** Every turn sends all earlier images again, so a few full-size photos would pass the limit. */
async function shrunk(file) {
  const bitmap = await createImageBitmap(file);
  if (file.size < LARGE_BYTES) return file;
  const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
  const canvas = new OffscreenCanvas(
    Math.ceil(scale * bitmap.width),
    Math.ceil(scale * bitmap.height),
  );
  const context = canvas.getContext("2d");
  context.imageSmoothingQuality = "high";
  context.fillStyle = "white";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.88 });
}

/** Gives a data URL, and fails for a file that is no image. */
export const readImage = async (file) => asDataUrl(await shrunk(file));

// Reading and colouring weights. `interactive.py` writes what `unpack` reads.
const unpack = async (text) => {
  const packed = new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))]).stream();
  const bytes = new Uint8Array(await new Response(packed.pipeThrough(new DecompressionStream("deflate"))).arrayBuffer());
  const n = bytes.length / 3;
  return new Float32Array(new Uint32Array(n).map((_, i) => bytes[i] << 24 | bytes[n + i] << 16 | bytes[2 * n + i] << 8).buffer);
};

const headOf = (map, layer, head) => {
  const Q = map.queries.length, K = map.keys.length, first = (layer * map.heads + head) * Q * K;
  const all = map.values.subarray(first, first + Q * K);
  return {
    Q, K, all,
    name: `layer ${layer + 1}, head ${head + 1}`,
    largest: all.reduce((top, w) => (isFinite(w) ? Math.max(top, Math.abs(w)) : top), 0) || 1,
    at: (q, k) => all[q * K + k],
    sum: (q) => all.subarray(q * K, q * K + K).reduce((a, b) => a + b),
  };
};

// `shade` takes a weight to 0..1, and `weight` takes it back.
const SCALES = [
  { name: "each head's largest", note: "square-root scale, up to each head's own largest weight",
    shade: (w, top) => Math.sqrt(w / top), weight: (s, top) => s * s * top },
  { name: "0 to 1", note: "linear scale, the same for every head", shade: (w) => w, weight: (s) => s },
  { name: "logarithmic", note: "logarithmic scale, the same for every head",
    shade: (w) => 1 + Math.log10(w) / 6, weight: (s) => 10 ** (6 * s - 6) },
];

const ink = (w, head, scale) => {
  if (!isFinite(w)) return [224, 33, 138, 1];
  const shade = Math.min(1, Math.max(0, scale.shade(Math.abs(w), head.largest)));
  return w < 0 ? [213, 94, 0, shade] : [30, 136, 229, shade];
};
const css = ([r, g, b, a], strength) => `rgba(${r},${g},${b},${a * strength})`;
const figure = (w, digits = 4) =>
  w === 0 ? "0" : Math.abs(w) < 0.001 || Math.abs(w) >= 1000 ? w.toExponential(digits - 1) : w.toPrecision(digits);

// A pixel for each weight. The styles only ever enlarge it.
const paint = (canvas, head, scale) => {
  Object.assign(canvas, { width: head.K, height: head.Q });
  const image = new ImageData(head.K, head.Q);
  head.all.forEach((w, i) => {
    const colour = ink(w, head, scale);
    colour[3] *= 255;
    image.data.set(colour, 4 * i);
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
};

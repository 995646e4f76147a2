export function number(value, digits = 3) {
  if (value === null || value === undefined) return null;
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e7)) return Number(value.toPrecision(digits)).toExponential();
  return value.toLocaleString("en", Number.isInteger(value) ? {} : { maximumSignificantDigits: digits });
}

export function percent(share) {
  return share === null || share === undefined ? null : `${number(100 * share)}%`;
}

export function date(time) {
  return new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

/** A code such as `few_rows`, as words. */
export function words(code) {
  return code.charAt(0).toUpperCase() + code.slice(1).replaceAll("_", " ");
}

export function shorten(text, length) {
  const letters = [...text];
  return letters.length > length ? `${letters.slice(0, length - 1).join("")}…` : text;
}

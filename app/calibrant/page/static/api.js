// The service's routes, and the page's own addresses.

const KEY = "calibrant-key";

/** The key lasts as long as the tab, and never enters a URL. */
export const key = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value),
  forget: () => sessionStorage.removeItem(KEY),
};

export class ServiceError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

function query(fields) {
  return new URLSearchParams(Object.entries(fields).filter(([, value]) => value !== null && value !== undefined));
}

/** The JSON at the path made of `segments`. Paths are relative, so a proxy may serve the page under a prefix. */
export async function get(segments, fields = {}) {
  const headers = key.get() ? { Authorization: `Bearer ${key.get()}` } : {};
  const response = await fetch(`${segments.map(encodeURIComponent).join("/")}?${query(fields)}`, { headers });
  if (response.ok) return response.json();
  // A proxy's error has no JSON body.
  const body = await response.json().catch(() => null);
  throw new ServiceError(response.status, body?.error?.message ?? `The service answered ${response.status}.`);
}

/** The address of a view: a model with a `cursor`, or with a `domain` and perhaps a `version`. */
export function address(place) {
  return `#${query(place)}`;
}

export function currentPlace() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

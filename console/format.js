// Numbers and times for people, and names and text for SQL.

const digits = (most) => new Intl.NumberFormat("en-US", { maximumSignificantDigits: most });
const [two, three] = [digits(2), digits(3)];

export const count = (value) => (value == null ? "" : Number(value).toLocaleString("en-US"));
export const counted = (value, thing) => `${count(value)} ${thing}${Number(value) === 1 ? "" : "s"}`;

export function dollars(value) {
  if (value == null) return "";
  if (value > 0 && value < 0.1) return `$${two.format(value)}`;
  return Number(value).toLocaleString("en-US", { style: "currency", currency: "USD" });
}

export function duration(seconds) {
  if (seconds == null) return "";
  if (seconds < 1) return `${three.format(seconds * 1000)} ms`;
  if (seconds < 120) return `${three.format(seconds)} s`;
  return seconds < 7200 ? `${three.format(seconds / 60)} min` : `${three.format(seconds / 3600)} h`;
}

export function bytes(value) {
  if (value == null) return "";
  const power = Math.min(Math.max(Math.floor(Math.log10(value) / 3), 0), 5);
  return `${three.format(value / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
}

/** Of a system table's timestamp, which is in UTC. */
export const time = (text) => text?.slice(0, 19) ?? "";
export const instant = (text) => Date.parse(`${text.slice(0, 19).replace(" ", "T")}Z`) + Number(`0${text.slice(19)}`) * 1000;

export const isNumeric = ({ type }) => /^(smallint|integer|bigint|real|double precision|numeric.*)$/.test(type);

export const literal = (text) => `'${text.replaceAll("\\", "\\\\").replaceAll("'", "''")}'`;

const RESERVED = new Set(
  `all analyze and any array as asc between both case cast check collate column constraint create cross current_date
  current_time current_user default desc distinct do else end except false for foreign from full grant group having
  ilike in inner intersect into is join leading left like limit minus natural not null offset on only or order outer
  primary qualify references right select some table then to top trailing true union unique user using when where
  with`.split(/\s+/),
);

export function identifier(name) {
  return /^[a-z_][a-z0-9_]*$/.test(name) && !RESERVED.has(name) ? name : `"${name.replaceAll('"', '""')}"`;
}

// A result as a file for a spreadsheet.

import { h } from "./dom.js";
import { isNumeric } from "./format.js";

/** What spreadsheets take for the start of a formula, in full width too. Some drop blanks before it. */
const FORMULA = /^[\t\r\n]|^[\s\0-\x1f]*[=+\-@＝＋－＠]/;
/** Where the separator is another, a spreadsheet starts a cell within our quotes. */
const INNER_FORMULA = /([;\t\r\n]"* *)(?=[=@＝＠]|[+\-＋－][^\r\n]*[(|!])/g;
const NUMBER = /^-?\d+(\.\d+)?(e[+-]?\d+)?$/;
const BYTE_ORDER_MARK = "\ufeff";

function text(value) {
  const guarded = value.replace(INNER_FORMULA, "$1'");
  return `"${FORMULA.test(value) ? "'" : ""}${guarded.replaceAll('"', '""')}"`;
}

function cell(value, column) {
  if (value === null) return "";
  if (column.type === "boolean") return String(value === "t");
  return isNumeric(column) && NUMBER.test(value) ? value : text(value);
}

export async function download(result) {
  const { columns } = result;
  const parts = [`${BYTE_ORDER_MARK}${columns.map(({ name }) => text(name)).join(",")}\r\n`];
  const line = (row) => `${row.map((value, at) => cell(value, columns[at])).join(",")}\r\n`;
  // The browser may keep blobs on disk.
  for await (const rows of result.pages()) parts.push(new Blob([rows.map(line).join("")]));
  const href = URL.createObjectURL(new Blob(parts, { type: "text/csv" }));
  h("a", { href, download: "result.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

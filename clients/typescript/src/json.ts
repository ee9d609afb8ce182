/** JSON text in which no number is rounded, since what runs must be exactly what a person approved. */

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const FILE = /^(data:[^,]*,)?[\w+/=-]+$/; // Base64, alone or in a data URL.
const SHORTEST_FILE = 10_000;

/** Parse JSON. A number that JavaScript would round, such as a long id, becomes a string with all its digits. */
export function parse(text: string): any {
  return JSON.parse(
    text.replace(STRING_OR_NUMBER, (token) => (token.startsWith('"') || isExact(token) ? token : `"${token}"`)),
  );
}

function isExact(number: string): boolean {
  return withoutZeros(number) === withoutZeros(String(Number(number)));
}

/** Spell a number's size in one way, so that 1.50 and 15e-1 come out the same. */
function withoutZeros(number: string): string {
  const [mantissa, exponent = "0"] = number.toLowerCase().replace(/^-/, "").split("e");
  const [whole, fraction = ""] = mantissa.split(".");
  const digits = (whole + fraction).replace(/^0+/, "");
  let length = digits.length;
  while (digits[length - 1] === "0") length--;
  return digits ? `${digits.slice(0, length)}e${Number(exponent) + digits.length - fraction.length}` : "0";
}

/** Write JSON. A bigint is a number with every digit. NaN and Infinity throw, where `JSON.stringify` writes null. */
export function stringify(value: unknown): string {
  const mark = `bigint${Math.random()}`.replace(".", "");
  const text = JSON.stringify(value, (_, item) => {
    if (typeof item === "number" && !Number.isFinite(item)) throw new TypeError(`${item} cannot be written as JSON.`);
    return typeof item === "bigint" ? `${mark}:${item}` : item;
  });
  return (text ?? "null").replace(new RegExp(`"${mark}:(-?\\d+)"`, "g"), "$1");
}

/**
 * Turn any framework's messages into JSON data, without the data of files.
 *
 * Only words are stored. A photo would go with every later call, and could push each past the limit on its size.
 */
export function plainMessages(messages: unknown): unknown {
  if (messages === undefined) return undefined;
  const text = JSON.stringify(messages, function (key, item) {
    const given = this[key]; // A Buffer has become an array of numbers in `item`.
    if (given instanceof ArrayBuffer || ArrayBuffer.isView(given)) return "";
    if (typeof item === "string" && item.length >= SHORTEST_FILE) return item.replace(FILE, "$1");
    return typeof item === "bigint" ? String(item) : item;
  });
  return JSON.parse(text);
}

// Shows MessagePack as indented text. It reads bytes that anyone may have written,
// so a length is believed only as far as the bytes go.

const maxDepth = 64;

/** @param {Uint8Array} bytes */
export function hexDigits(bytes, between = "") {
  return Array.from(bytes, (b) => b.toString(16).padStart(2, "0")).join(between);
}

class Reader {
  at = 0;

  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.bytes = bytes;
  }

  /** @param {number} n */
  take(n) {
    if (n > this.bytes.length - this.at) throw new Error("it ends too soon");
    return this.bytes.subarray(this.at, (this.at += n));
  }

  /** @param {number} n */
  view(n) {
    return new DataView(this.take(n).slice().buffer);
  }

  /** @param {number} n */
  unsigned(n) {
    return this.take(n).reduce((sum, b) => (sum << 8n) | BigInt(b), 0n);
  }

  /** @param {number} n */
  size(n) {
    return Number(this.unsigned(n));
  }

  /**
   * @param {number} depth
   * @returns {string}
   */
  value(depth) {
    if (depth > maxDepth) throw new Error(`it nests deeper than ${maxDepth}`);
    const [tag] = this.take(1);
    if (tag < 0x80) return String(tag);
    if (tag < 0x90) return this.collection(tag & 0x0f, true, depth);
    if (tag < 0xa0) return this.collection(tag & 0x0f, false, depth);
    if (tag < 0xc0) return this.string(tag & 0x1f);
    if (tag === 0xc0) return "null";
    if (tag === 0xc1) throw new Error("0xc1 is not a type");
    if (tag <= 0xc3) return String(tag === 0xc3);
    if (tag <= 0xc6) return `bin(${hexDigits(this.take(this.size(1 << (tag - 0xc4))))})`;
    if (tag <= 0xc9) return this.extension(this.size(1 << (tag - 0xc7)));
    if (tag === 0xca) return String(this.view(4).getFloat32(0));
    if (tag === 0xcb) return String(this.view(8).getFloat64(0));
    if (tag <= 0xcf) return String(this.unsigned(1 << (tag - 0xcc)));
    if (tag <= 0xd3) return String(BigInt.asIntN(8 << (tag - 0xd0), this.unsigned(1 << (tag - 0xd0))));
    if (tag <= 0xd8) return this.extension(1 << (tag - 0xd4));
    if (tag <= 0xdb) return this.string(this.size(1 << (tag - 0xd9)));
    if (tag <= 0xdf) return this.collection(this.size(tag & 1 ? 4 : 2), tag >= 0xde, depth);
    return String(tag - 0x100);
  }

  /** @param {number} n */
  string(n) {
    return JSON.stringify(new TextDecoder("utf-8", { ignoreBOM: true }).decode(this.take(n)));
  }

  /**
   * @param {number} n
   * @param {boolean} isMap
   * @param {number} depth
   */
  collection(n, isMap, depth) {
    const items = [];
    for (let i = 0; i < n; i++) items.push(`\n${"  ".repeat(depth + 1)}${isMap ? `${this.value(depth + 1)}: ` : ""}${this.value(depth + 1)}`);
    const inside = n ? `${items.join(",")}\n${"  ".repeat(depth)}` : "";
    return isMap ? `{${inside}}` : `[${inside}]`;
  }

  /** @param {number} n */
  extension(n) {
    const type = this.view(1).getInt8(0);
    const data = this.take(n);
    if (type === -1 && [4, 8, 12].includes(n)) {
      const all = new Reader(data).unsigned(n);
      const [seconds, nanos] = n === 12 ? [BigInt.asIntN(64, all), all >> 64n] : [BigInt.asUintN(34, all), all >> 34n];
      const time = new Date(Number(seconds * 1000n + nanos / 1_000_000n));
      if (!Number.isNaN(time.getTime())) return `time(${time.toISOString()})`;
    }
    return `ext(${type}, ${hexDigits(data)})`;
  }
}

/**
 * Throws unless bytes are exactly one value.
 * @param {Uint8Array} bytes
 */
export function msgpackText(bytes) {
  const reader = new Reader(bytes);
  const text = reader.value(0);
  if (reader.at < bytes.length) throw new Error("more follows the first value");
  return text;
}

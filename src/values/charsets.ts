// PostgreSQL's server encodings, each as the nearest of TextDecoder's plus its differences. The
// tests compare every character of every encoding with `convert()` on a real server.

/** One value of `pg_database.encoding`. A code is a character's bytes as a big-endian number. */
export interface Charset {
  readonly name: string;
  /** TextDecoder's name for the nearest encoding. Absent if there is none. */
  readonly label?: string;
  /** Whether a character outside ASCII has several bytes. */
  readonly multibyte?: boolean;
  /** PostgreSQL's code point for a code, given TextDecoder's. Zero means that there is none. */
  readonly correct?: (code: number, decoded: number) => number;
}

type Correction = NonNullable<Charset["correct"]>;

const isControl = (point: number): boolean => point >= 0x80 && point < 0xa0;

/** TextDecoder treats LATIN1 and LATIN5 as Windows code pages, which reuse the control codes. */
const keepControls: Correction = (code, decoded) => isControl(code) ? code : decoded;

/** TextDecoder fills the gaps in Windows code pages with control characters. */
const dropControls: Correction = (_code, decoded) => isControl(decoded) ? 0 : decoded;

function except(points: Record<number, number>, gaps: [number, number][] = []): Correction {
  return (code, decoded) => {
    const privateUse = decoded >= 0xe000 && decoded <= 0xf8ff;
    const inGap = gaps.some(([first, last]) => code >= first && code <= last);
    return points[code] ?? (privateUse || inGap ? 0 : decoded);
  };
}

/** IBM's additions to EUC_JP, from 8FF3F3 to 8FF4FE. TextDecoder has them from F9A1 on instead. */
const IBM_EXTENSIONS =
  "\u2170\u2171\u2172\u2173\u2174\u2175\u2176\u2177\u2178\u2179\u2160\u2161\u2162\u2163\u2164" +
  "\u2165\u2166\u2167\u2168\u2169\uff07\uff02\u3231\u2116\u2121\u70bb\u4efc\u50f4\u51ec\u5307" +
  "\u5324\ufa0e\u548a\u5759\ufa0f\ufa10\u589e\u5bec\u5cf5\u5d53\ufa11\u5fb7\u6085\u6120\u654e" +
  "\u663b\u6665\ufa12\uf929\u6801\ufa13\ufa14\u6a6b\u6ae2\u6df8\u6df2\u7028\ufa15\ufa16\u7501" +
  "\u7682\u769e\ufa17\u7930\ufa18\ufa19\ufa1a\ufa1b\u7ae7\ufa1c\ufa1d\u7da0\u7dd6\ufa1e\u8362" +
  "\ufa1f\u85b0\ufa20\ufa21\u8807\ufa22\u8b7f\u8cf4\u8d76\ufa23\ufa24\ufa25\u90de\ufa26\u9115" +
  "\ufa27\ufa28\u9592\uf9dc\ufa29\u973b\u974d\u9751\ufa2a\ufa2b\ufa2c\u999e\u9ad9\u9b72\ufa2d" +
  "\u9ed1";

const correctJis = except({ 0x8fa2b7: 0, 0x8fa2c3: 0xffe4 }, [[0xf9a1, 0xfcfe]]);

const correctEucJp: Correction = (code, decoded) => {
  if (code < 0x8ff3f3 || code > 0x8ff4fe) return correctJis(code, decoded);
  return IBM_EXTENSIONS.charCodeAt(code < 0x8ff400 ? code - 0x8ff3f3 : code - 0x8ff4a1 + 12);
};

/** GBK adds to GB 2312 and maps two of its punctuation marks differently. */
const correctEucCn = except(
  { 0xa1a4: 0x30fb, 0xa1aa: 0x2015, 0xa2e3: 0 },
  [[0xa2a1, 0xa2aa], [0xa6d9, 0xa6fe], [0xa8bb, 0xa8c0], [0xfe00, 0xfeff]],
);

const iso = (name: string, part: number): Charset => ({ name, label: `iso-8859-${part}` });

const windows = (page: number, correct = dropControls): Charset => ({
  name: `WIN${page}`,
  label: `windows-${page}`,
  correct,
});

export const SQL_ASCII = 0;
export const UTF8 = 6;

/** In the order of `pg_enc`. */
export const CHARSETS: readonly Charset[] = [
  { name: "SQL_ASCII" },
  { name: "EUC_JP", label: "euc-jp", multibyte: true, correct: correctEucJp },
  { name: "EUC_CN", label: "gbk", multibyte: true, correct: correctEucCn },
  { name: "EUC_KR", label: "euc-kr", multibyte: true, correct: except({ 0xa2e8: 0x327e }) },
  { name: "EUC_TW" },
  { name: "EUC_JIS_2004" },
  { name: "UTF8" },
  { name: "MULE_INTERNAL" },
  { ...iso("LATIN1", 1), correct: keepControls },
  iso("LATIN2", 2),
  iso("LATIN3", 3),
  iso("LATIN4", 4),
  { ...iso("LATIN5", 9), correct: keepControls },
  iso("LATIN6", 10),
  iso("LATIN7", 13),
  iso("LATIN8", 14),
  iso("LATIN9", 15),
  iso("LATIN10", 16),
  windows(1256),
  windows(1258),
  { name: "WIN866", label: "ibm866" },
  windows(874),
  { name: "KOI8R", label: "koi8-r" },
  windows(1251),
  windows(1252),
  iso("ISO_8859_5", 5),
  iso("ISO_8859_6", 6),
  iso("ISO_8859_7", 7),
  iso("ISO_8859_8", 8),
  windows(1250),
  windows(1253),
  windows(1254),
  windows(1255, (code, decoded) => code === 0xca ? 0 : dropControls(code, decoded)),
  windows(1257),
  { name: "KOI8U", label: "koi8-u", correct: except({ 0xae: 0x255d, 0xbe: 0x256c }) },
];

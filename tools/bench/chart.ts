// Draws the headline figures as the README's bar chart.

export interface Headline {
  /** What walsieve does, and whose time it is divided by. Neither is escaped. */
  readonly job: string;
  readonly peer: string;
  /** From source, and as the executable. */
  readonly ratios: readonly number[];
}

const FORMS = [["From source", "#8db8e0"], ["The executable", "#1f5f9e"]];
const WIDTH = 760;
const MARGIN = 16;
const BARS_LEFT = 330;
const BARS_WIDTH = 380;
const TOP = 84;
const ROW_HEIGHT = 46;
const BAR_HEIGHT = 14;

function text(x: number, y: number, content: string, attributes = ""): string {
  return `<text x="${x}" y="${y}" ${attributes}>${content}</text>`;
}

function bar(x: number, y: number, width: number, color: string): string {
  return `<rect x="${x}" y="${y}" width="${width}" height="${BAR_HEIGHT}" fill="${color}"/>`;
}

/** It has a background of its own, so that it can be read on a dark page. */
export function chartOf(headlines: readonly Headline[]): string {
  const largest = Math.max(1, ...headlines.flatMap(({ ratios }) => ratios));
  const widthOf = (ratio: number): number => Math.round(BARS_WIDTH * ratio / largest);
  const bottom = TOP + headlines.length * ROW_HEIGHT;
  const peerAt = BARS_LEFT + widthOf(1);
  const legend = FORMS.flatMap(([name, color], form) => [
    bar(MARGIN + 120 * form, 42, BAR_HEIGHT, color),
    text(MARGIN + 120 * form + 20, 54, name),
  ]);
  const rows = headlines.flatMap(({ job, peer, ratios }, row) => {
    const top = TOP + row * ROW_HEIGHT;
    const bars = ratios.flatMap((ratio, form) => {
      const y = top + form * (BAR_HEIGHT + 2);
      return [
        bar(BARS_LEFT, y, widthOf(ratio), FORMS[form][1]),
        text(BARS_LEFT + widthOf(ratio) + 5, y + 12, ratio.toFixed(2)),
      ];
    });
    return [
      text(MARGIN, top + 12, job, 'font-weight="bold"'),
      text(MARGIN, top + 28, `beside ${peer}`, 'fill="#57606a"'),
      ...bars,
    ];
  });
  const title = "walsieve's time as a share of another's, on the same WAL. Shorter is faster.";
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${bottom}" ` +
    `viewBox="0 0 ${WIDTH} ${bottom}" font-family="sans-serif" font-size="13" fill="#1f2328">`,
    `<rect width="100%" height="100%" rx="6" fill="#fff"/>`,
    text(MARGIN, 26, title, 'font-size="15" font-weight="bold"'),
    ...legend,
    `<path d="M${peerAt} ${TOP - 8}V${bottom - 8}" stroke="#8c959f" stroke-dasharray="4"/>`,
    text(peerAt, TOP - 14, "the same time", 'text-anchor="middle" fill="#57606a"'),
    ...rows,
    "</svg>\n",
  ].join("\n");
}

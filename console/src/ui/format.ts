const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat("sv", { hour: "2-digit", minute: "2-digit", second: "2-digit" });
const DATE = new Intl.DateTimeFormat("sv");
const ZONE_NAME = new Intl.DateTimeFormat("en-GB", { timeZoneName: "short" });

/** The browser's zone, in which all times are shown. */
export const ZONE = DATE.resolvedOptions().timeZone;
export const NOTHING = "–";

export function whole(number: number | null | undefined): string {
  return number === null || number === undefined ? NOTHING : WHOLE.format(number);
}

export function short(number: number): string {
  return SHORT.format(number);
}

export function counted(count: number, one: string, many = `${one}s`): string {
  return `${whole(count)} ${count === 1 ? one : many}`;
}

export function rate(each: number): string {
  return `${each >= 10 ? whole(each) : String(Number(each.toFixed(1)))}/s`;
}

export function bytes(count: number | null): string {
  if (count === null) return NOTHING;
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, count)) / 3));
  return `${Number((count / 1000 ** power).toPrecision(3))} ${["B", "KB", "MB", "GB", "TB"][power]}`;
}

/** With the date unless that is today. Whoever shows it must name the zone. */
export function localTime(time: number, isExact = false): string {
  const date = DATE.format(time);
  const fraction = isExact ? `.${String(new Date(time).getMilliseconds()).padStart(3, "0")}` : "";
  return `${date === DATE.format() ? "" : `${date} `}${CLOCK.format(time)}${fraction}`;
}

export function zoneAt(time: number): string {
  return ZONE_NAME.formatToParts(time).find(({ type }) => type === "timeZoneName")?.value ?? ZONE;
}

export function moment(time: number, isExact = false): string {
  return Number.isFinite(time) ? `${localTime(time, isExact)} ${zoneAt(time)}` : NOTHING;
}

/** With the date even if that is today. */
export function wholeMoment(time: number): string {
  const text = moment(time, time % 1000 !== 0);
  return Number.isFinite(time) && DATE.format(time) === DATE.format() ? `${DATE.format(time)} ${text}` : text;
}

export function duration(milliseconds: number): string {
  const units = [
    ["d", 86_400_000],
    ["h", 3_600_000],
    ["min", 60_000],
    ["s", 1000],
  ] as const;
  const [name, length] = units.find(([, length]) => milliseconds >= length) ?? ["ms", 1];
  return `${Number((milliseconds / length).toFixed(name === "ms" ? 0 : 1))} ${name}`;
}

export function processorTime(seconds: number | null | undefined): string {
  return `${(seconds ?? 0).toFixed(1)} s`;
}

export function sentence(text: string): string {
  return /^[a-z]+ /.test(text) ? text.charAt(0).toUpperCase() + text.slice(1) : text;
}

/** The words between commas. */
export function listIn(text: string): string[] {
  return text
    .split(",")
    .map((word) => word.trim())
    .filter(Boolean);
}

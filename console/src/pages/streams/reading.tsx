// What a file or a pasted text is sent as, and the options by which the server reads it.

import type { JSX } from "preact";
import { useRef } from "preact/hooks";
import { type Entries, Field } from "../../ui/controls";
import { ZONE, bytes } from "../../ui/format";

/** By extension. Of any other, as of pasted text and workbooks, the server tells the format from the first bytes. */
const MEDIA_TYPES = new Map([
  ["csv", "text/csv"],
  ["tsv", "text/tab-separated-values"],
  ["json", "application/json"],
  ["jsonl", "application/x-ndjson"],
  ["ndjson", "application/x-ndjson"],
  ["jsonld", "application/ld+json"],
  ["nq", "application/n-quads"],
  ["trig", "application/trig"],
  ["ttl", "text/turtle"],
]);

/** The label of each option's field, by the server's name for it. */
const LABELS = {
  "time-column": "Time column",
  "time-format": "Time format",
  "time-zone": "Time zone",
  encoding: "Encoding",
  decimal: "Decimal mark",
  header: "Header",
  "header-line": "Header line",
  columns: "Column names",
  "column-type": "Column type",
  separator: "Separator",
  sheet: "Sheet",
  rows: "Rows under",
  "id-column": "Id column",
  type: "Class",
};

type Option = keyof typeof LABELS;

const TAKES_NO_WORD = /^(gives?|names?|says?|takes?|makes?|reads?|drops?|or|and|another|column|must)$/;

/** The server speaks of the command line's options. */
export function inOurWords(message: string): string {
  const [first = "", ...excerpt] = message.split("\n");
  const named = (whole: string, option: string, gap = "", value = ""): string => {
    if (!Object.hasOwn(LABELS, option)) return whole;
    const label = LABELS[option as Option];
    if (!value || TAKES_NO_WORD.test(value)) return `the field ${label}${gap}${value}`;
    return `“${value.replace(/^'|'$/g, "").replaceAll("'\\''", "'")}” as the ${label}`;
  };
  const words = first
    .replace(/^body:(\d+):\d+/, "Line $1")
    .replace(/--on-error skip/g, "Skip bad rows")
    .replace(/the parameter encoding=/g, "--encoding ")
    .replace(/: were the line breaks lost.*/, "")
    .replace(/--([a-z-]+)(?:([ =])('(?:[^']|'\\'')*'|[^\s,]*[^\s,.:]))?/g, named);
  return [words, ...excerpt].join("\n");
}

/** Fails with the server's refusal in the console's words. */
export function rephrase(error: unknown): never {
  throw error instanceof Error ? new Error(inOurWords(error.message)) : error;
}

export interface Sendable {
  body: Blob;
  headers: Record<string, string>;
  parameters: Record<string, string | undefined>;
}

export function sendable({ text, all }: Entries, file: File | undefined): Sendable {
  const [, extension = "", packed] = /\.(\w+?)(\.gz)?$/i.exec(file?.name ?? "") ?? [];
  const type = text("format") || (MEDIA_TYPES.get(extension.toLowerCase()) ?? "");
  const options = [...Object.keys(LABELS), "on-error"].map((name) => [name, text(name) || undefined] as const);
  return {
    // A blob with no type is sent with no Content-Type.
    body: new Blob(file ? [file] : all("pasted")),
    headers: { ...(type && { "Content-Type": type }), ...(packed && { "Content-Encoding": "gzip" }) },
    parameters: Object.fromEntries(options),
  };
}

/** A text area, or else a file that is chosen or dropped. */
export function Source(props: {
  label: string;
  example: string;
  file?: File;
  onFile: (file: File | undefined) => void;
}): JSX.Element {
  const { file, onFile } = props;
  const picker = useRef<HTMLInputElement>(null);
  return (
    <>
      <label class="field" hidden={Boolean(file)}>
        {props.label}
        <textarea name="pasted" rows={6} required={!file} spellcheck={false} placeholder={props.example} />
      </label>
      <div class="row">
        <input
          type="file"
          hidden
          ref={picker}
          onChange={({ currentTarget }) => {
            onFile(currentTarget.files?.[0]);
            currentTarget.value = "";
          }}
        />
        <button type="button" onClick={() => (file ? onFile(undefined) : picker.current?.click())}>
          {file ? "Paste instead" : "Choose a file"}
        </button>
        <small>{file ? `${file.name}, ${bytes(file.size)}` : "or drop one here"}</small>
      </div>
    </>
  );
}

export function dropHandlers(onFile: (file: File) => void): JSX.HTMLAttributes<HTMLDivElement> {
  return {
    onDragOver: (event) => event.preventDefault(),
    onDrop: (event) => {
      const dropped = event.dataTransfer?.files[0];
      if (!dropped) return;
      event.preventDefault();
      onFile(dropped);
    },
  };
}

function Select({ label, name, of }: { label: string; name: string; of: [string, string][] }): JSX.Element {
  return (
    <label class="field">
      {label}
      <select name={name}>
        <option value="">as it looks</option>
        {of.map(([text, value]) => (
          <option key={text} value={value}>
            {text}
          </option>
        ))}
      </select>
    </label>
  );
}

function Text({ name, ...rest }: { name: Option; placeholder: string; choices?: string[] }): JSX.Element {
  return <Field label={LABELS[name]} name={name} {...rest} />;
}

export function TimeFields({ columns }: { columns: string[] }): JSX.Element {
  return (
    <>
      <Text name="time-column" placeholder="as it looks" choices={[...columns, "arrival"]} />
      <Text name="time-format" placeholder="%d/%m/%Y %H:%M" />
      <Text name="time-zone" placeholder="UTC" choices={[ZONE, ...Intl.supportedValuesOf("timeZone")]} />
      <Text name="id-column" placeholder="none" choices={columns} />
      <Text name="type" placeholder="Reading" />
    </>
  );
}

export function LayoutFields(): JSX.Element {
  const marks: [string, string][] = [
    ["point, as in 1,234.5", "point"],
    ["comma, as in 1.234,5", "comma"],
  ];
  const headers: [string, string][] = [
    ["present", "present"],
    ["absent", "absent"],
  ];
  return (
    <>
      <Text name="encoding" placeholder="UTF-8" choices={["windows-1252", "windows-1250", "utf-16le", "shift_jis"]} />
      <Select label={LABELS.decimal} name="decimal" of={marks} />
      <Select label={LABELS.header} name="header" of={headers} />
      <Text name="header-line" placeholder="as it looks" />
      <Text name="columns" placeholder="time,sensor,value" />
      <Text name="column-type" placeholder="zip=text" />
      <Text name="separator" placeholder="as it looks" choices={[",", ";", "|", "tab", "spaces"]} />
      <Text name="sheet" placeholder="the one with a table" />
      <Text name="rows" placeholder="a key of the JSON" />
      <Select label="Format" name="format" of={[...MEDIA_TYPES]} />
    </>
  );
}

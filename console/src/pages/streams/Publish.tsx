import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { isRefusal, json, path } from "../../api/client";
import type { Receipt, Preview as Shown } from "../../api/types";
import { Icon } from "../../ui/Icon";
import { type Entries, Field, Form, Opener, entriesOf } from "../../ui/controls";
import { counted } from "../../ui/format";
import { useLoaded, useSettled } from "../../ui/hooks";
import { Failure, Notice } from "../../ui/layout";
import { linkTo } from "../../ui/place";
import { Preview } from "./Preview";
import { LayoutFields, Source, TimeFields, dropHandlers, inOurWords, rephrase, sendable } from "./reading";

const EXAMPLE =
  'time,sensor,temperature\n2024-05-01T12:00:00Z,boiler,71.5\n\nor {"sensor": "boiler", "temperature": 71.5}\nor TriG, Turtle, N-Quads or JSON-LD';

function Sender({ stream, onPublished }: { stream?: string; onPublished: () => void }): JSX.Element {
  const [file, setFile] = useState<File>();
  const [sent, setSent] = useState<{ receipt: Receipt; stream: string }>();
  const [edits, setEdits] = useState(0);
  const holder = useRef<HTMLDivElement>(null);
  const options = useRef<HTMLDetailsElement>(null);
  const form = (): HTMLFormElement | null | undefined => holder.current?.querySelector("form");
  const edited = (): void => setEdits((count) => count + 1);
  const choose = (chosen: File | undefined): void => {
    setFile(chosen);
    setSent(undefined);
    edited();
  };
  const preview = useLoaded(useSettled(String(edits)), async (signal) => {
    const element = form();
    if (!element) return null;
    const entries = entriesOf(element);
    const { parameters, ...rest } = sendable(entries, file);
    if (rest.body.size === 0) return null;
    const asked = { ...rest, parameters: { ...parameters, stream: entries.text("stream") || undefined }, signal };
    return await json<Shown>("preview", asked).catch(rephrase);
  });
  useEffect(() => {
    // Most refusals name a field there.
    if (preview.error && file && options.current) options.current.open = true;
  }, [preview.error, file]);
  const setZone = (zone: string): void => {
    const field = form()?.elements.namedItem("time-zone");
    if (field instanceof HTMLInputElement) field.value = zone;
    edited();
  };
  const publish = async (entries: Entries): Promise<void> => {
    setSent(undefined);
    const { parameters, ...rest } = sendable(entries, file);
    // The same file is the same events, where what is pasted again has happened again.
    const dedupe = entries.text("dedupe") || (file ? "content" : undefined);
    const named = entries.text("stream");
    const route = named ? path`streams/${named}/events` : "events";
    const receipt = await json<Receipt>(route, { ...rest, parameters: { ...parameters, dedupe } }).catch(
      (error: unknown) => {
        if (!named && isRefusal(error, "wrong-stream")) throw new Error("These events name no stream: give one above.");
        return rephrase(error);
      },
    );
    setSent({ receipt, stream: named });
    onPublished();
  };
  const shown = preview.error ? undefined : preview.value;
  return (
    <div ref={holder} onInput={edited} {...dropHandlers(choose)}>
      <Form submit="Publish" onSubmit={publish} told={preview.error}>
        <Field
          label="Stream"
          name="stream"
          defaultValue={stream}
          readOnly={stream !== undefined}
          hint={stream ? undefined : "A new name makes a stream. Leave it empty if each event names its own."}
        />
        <Source label="Events" example={EXAMPLE} file={file} onFile={choose} />
        <Failure error={preview.error} />
        {shown && <Preview shown={shown} onZone={setZone} />}
        <details ref={options}>
          <summary>Options for CSV and JSON</summary>
          <div class="columns">
            <TimeFields columns={shown?.columns.slice(1) ?? []} />
            <LayoutFields />
            <label class="field">
              Rows sent before
              <select name="dedupe">
                <option value="">{file ? "are left out" : "as usual"}</option>
                {!file && <option value="content">are left out</option>}
                <option value="none">are new events</option>
              </select>
            </label>
          </div>
          <label class="tick">
            <input type="checkbox" name="on-error" value="skip" />
            Skip bad rows, and publish the rest
          </label>
        </details>
        {sent && (
          <Notice tone={sent.receipt.warnings ? "warn" : "good"}>
            Published {counted(sent.receipt.accepted, "event")}.
            {sent.receipt.duplicates > 0 && ` ${counted(sent.receipt.duplicates, "was", "were")} there already.`}
            {sent.receipt.skipped && ` ${counted(sent.receipt.skipped, "was", "were")} skipped.`}{" "}
            {stream === undefined && sent.stream && <a href={linkTo("streams", sent.stream)}>Open {sent.stream}</a>}
            {sent.receipt.warnings?.map((warning, at) => (
              <p key={at}>{inOurWords(warning).split("\n")[0]}</p>
            ))}
          </Notice>
        )}
      </Form>
    </div>
  );
}

export function Publish(props: { stream?: string; isPrimary?: boolean; onPublished: () => void }): JSX.Element {
  return (
    <Opener
      label={
        <>
          <Icon name="upload" />
          Publish events
        </>
      }
      title="Publish events"
      class={props.isPrimary ? "primary" : undefined}
      isWide
    >
      {() => <Sender stream={props.stream} onPublished={props.onPublished} />}
    </Opener>
  );
}

import type { JSX } from "preact";
import { path, send } from "../../api/client";
import type { Stream } from "../../api/types";
import { type Entries, Field, Form, Opener } from "../../ui/controls";
import { listIn } from "../../ui/format";
import { DeleteStream } from "./DeleteStream";

export function StreamSettings({ stream, onChanged }: { stream: Stream; onChanged: () => void }): JSX.Element {
  const route = path`streams/${stream.iri}`;
  const save = async ({ text }: Entries): Promise<void> => {
    const retention = { age: text("age") || null, bytes: text("bytes") ? Number(text("bytes")) : null };
    const json = {
      title: text("title") || null,
      description: text("description") || null,
      tags: listIn(text("tags")),
      retention,
      delay: text("delay") || null,
    };
    await send(route, { method: "PUT", json });
    onChanged();
  };
  return (
    <Opener label="Settings" title={`Settings of ${stream.name}`}>
      {(close) => (
        <>
          <Form submit="Save" onSubmit={(entries) => save(entries).then(close)}>
            <Field label="Title" name="title" defaultValue={stream.title ?? ""} />
            <Field label="Description" name="description" defaultValue={stream.description ?? ""} />
            <Field label="Tags" name="tags" defaultValue={stream.tags.join(", ")} hint="With commas between them." />
            <Field
              label="Keep events for"
              name="age"
              defaultValue={stream.retention?.age ?? ""}
              placeholder="ever"
              hint="A duration such as P30D or PT12H. Older events are deleted at once."
            />
            <Field
              label="Keep at most"
              name="bytes"
              type="number"
              min={0}
              defaultValue={String(stream.retention?.bytes ?? "")}
              placeholder="all"
              hint="Bytes of the events' text."
            />
            <Field
              label="Delay"
              name="delay"
              defaultValue={stream.learned_delay ? "" : (stream.delay ?? "")}
              placeholder="learned"
              hint="How long its queries wait for events that are out of order, such as PT30S."
            />
          </Form>
          <div class="aside-row">
            <small>
              Owned by {stream.owner}, and kept in the partition {stream.partition}.
            </small>
            <DeleteStream stream={stream} />
          </div>
        </>
      )}
    </Opener>
  );
}

import type { JSX } from "preact";
import { isRefusal, json, path, send } from "../../api/client";
import { listStreams } from "../../api/streams";
import type { Check } from "../../api/types";
import { Examples } from "../../ui/Examples";
import { type Entries, Field, Form, Opener } from "../../ui/controls";
import { useDraft, useLoaded } from "../../ui/hooks";
import { Await, Page } from "../../ui/layout";
import { goTo, linkTo } from "../../ui/place";
import { namesIn } from "../FlowMap";
import { Workbench } from "./Workbench";
import { STARTERS, starter } from "./starters";

export function NewQuery({ stream }: { stream?: string }): JSX.Element {
  const catalogue = useLoaded("streams", (signal) => listStreams(signal), 10_000);
  const [text = "", setText] = useDraft(`new-query.${stream ?? ""}`);
  const register = async ({ text: field }: Entries): Promise<void> => {
    const route = path`queries/${field("id")}`;
    const isTaken = await send(route).then(
      () => true,
      (error: unknown) => (isRefusal(error, "not-found") ? false : Promise.reject(error as Error)),
    );
    if (isTaken)
      throw new Error(`There is a query ${field("id")} already. Choose another name, or open that one to replace it.`);
    const { streams } = await json<Check>("check", { body: text, parameters: { id: field("id") } });
    if (namesIn(streams?.reads).includes(field("id")) && namesIn(streams?.writes).includes(field("id"))) {
      throw new Error(
        `Its results would go to the stream ${field("id")}, and it would read them again. Choose another name.`,
      );
    }
    await send(route, { method: "PUT", body: text, parameters: { since: field("since") || undefined } });
    setText(undefined);
    goTo(linkTo("queries", field("id")));
  };
  return (
    <Page
      title="New query"
      up={["Queries", linkTo("queries")]}
      about="Start from an example that is made for your stream, try it on what is stored, and register it."
    >
      <Await loaded={catalogue}>
        {(streams) => (
          <>
            <Examples
              kinds={STARTERS}
              streams={streams}
              wanted={stream}
              hasText={text !== ""}
              onChosen={(kind, sample) => setText(starter(kind, sample))}
            />
            <Workbench text={text} onChange={setText} streams={streams}>
              <Opener label="Register" title="Register the query" class="primary">
                {() => (
                  <Form submit="Register" onSubmit={register}>
                    <Field
                      label="Name"
                      name="id"
                      required
                      maxLength={200}
                      hint="Unless the text names a stream for its results, they go to one with this name."
                    />
                    <label class="tick">
                      <input type="checkbox" name="since" value="0001-01-01T00:00:00Z" />
                      First publish what it finds in all stored events
                    </label>
                  </Form>
                )}
              </Opener>
            </Workbench>
          </>
        )}
      </Await>
    </Page>
  );
}

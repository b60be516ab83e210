import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { isInternal, listStreams, presentRate, ratesOf } from "../../api/streams";
import { localName, parseTime } from "../../rdf/terms";
import { Sparkline } from "../../ui/charts";
import { Search } from "../../ui/controls";
import { NOTHING, moment, rate, whole } from "../../ui/format";
import { useLoaded, useSettled } from "../../ui/hooks";
import { Await, Badge, Empty, Page, Table } from "../../ui/layout";
import { linkTo } from "../../ui/place";
import { Publish } from "./Publish";

const MOST_SHOWN = 100;

export function Streams(): JSX.Element {
  const [typed, setTyped] = useState("");
  const words = useSettled(typed);
  const loaded = useLoaded(
    words,
    async (signal) => {
      const all = (await listStreams(signal, words)).sort((a, b) => Number(isInternal(a)) - Number(isInternal(b)));
      const shown = all.slice(0, MOST_SHOWN);
      return { count: all.length, shown, rates: await ratesOf(shown, 1, 60, signal) };
    },
    1000,
  );
  const actions = (
    <>
      <Search label="Search names and schemas" value={typed} onChange={setTyped} />
      <Publish isPrimary onPublished={loaded.reload} />
    </>
  );
  return (
    <Page
      title="Streams"
      about="Each is an ordered log of events. Publishing to a new name makes one."
      actions={actions}
    >
      <div class="card">
        <Await loaded={loaded}>
          {({ count, shown, rates }) =>
            count === 0 ? (
              <Empty title={words ? "No stream has these words" : "There is no stream yet"}>
                {words
                  ? "Names, titles, descriptions, tags, classes and properties are searched."
                  : "Publish some events to make one, or ask for access to another's."}
              </Empty>
            ) : (
              <>
                <Table label="Streams" columns={["Stream", "Classes", "Last minute", "Rate#", "Events#", "Latest#"]}>
                  {shown.map((stream) => (
                    <tr key={stream.iri}>
                      <td class="named">
                        <a href={linkTo("streams", stream.name)}>{stream.name}</a>
                        <small>
                          {stream.description ?? stream.title ?? (isInternal(stream) && "Kept by the server itself.")}
                        </small>
                      </td>
                      <td>
                        <div class="row">
                          {stream.classes?.slice(0, 3).map((iri) => (
                            <Badge key={iri} tone="accent">
                              {localName(iri)}
                            </Badge>
                          ))}
                          {(stream.classes?.length ?? 0) > 3 && <small>and more</small>}
                        </div>
                      </td>
                      <td>
                        <Sparkline values={rates.of.get(stream.name)} />
                      </td>
                      <td class="number">
                        {stream.events === null ? NOTHING : rate(presentRate(rates.of.get(stream.name)))}
                      </td>
                      <td class="number">{whole(stream.events)}</td>
                      <td class="number">{moment(parseTime(stream.last_time ?? ""))}</td>
                    </tr>
                  ))}
                </Table>
                {count > MOST_SHOWN && (
                  <footer>
                    <small>
                      These are {MOST_SHOWN} of {whole(count)}. Search for the others.
                    </small>
                  </footer>
                )}
              </>
            )
          }
        </Await>
      </div>
    </Page>
  );
}

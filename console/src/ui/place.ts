// Where the user is. It is kept after the address's `#`, so the server has one page to give.

import { useEffect, useState } from "preact/hooks";

export interface Place {
  section: string;
  name?: string;
  parameters: URLSearchParams;
}

export function linkTo(section: string, name?: string, parameters?: Record<string, string>): string {
  const query = parameters ? `?${new URLSearchParams(parameters)}` : "";
  return `#/${section}${name === undefined ? "" : `/${encodeURIComponent(name)}`}${query}`;
}

export function goTo(link: string): void {
  location.hash = link;
}

function read(): Place {
  const [, section = "", name, query] = /^#\/([^/?]*)(?:\/([^?]+))?(?:\?(.*))?$/.exec(location.hash) ?? [];
  try {
    return { section, name: name && decodeURIComponent(name), parameters: new URLSearchParams(query) };
  } catch {
    return { section: "nowhere", parameters: new URLSearchParams() };
  }
}

export function usePlace(): Place {
  const [place, setPlace] = useState(read);
  useEffect(() => {
    const follow = (): void => setPlace(read());
    addEventListener("hashchange", follow);
    // It may have changed since the first drawing.
    follow();
    return () => removeEventListener("hashchange", follow);
  }, []);
  return place;
}

import { useEffect, useState } from "preact/hooks";

export type Theme = "light" | "dark";

const KEY = "bdpl.theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const changes = new EventTarget();

function present(): Theme {
  const chosen = localStorage.getItem(KEY);
  return chosen === "dark" || (chosen !== "light" && system.matches) ? "dark" : "light";
}

function apply(): void {
  document.documentElement.dataset.theme = present();
  changes.dispatchEvent(new Event("change"));
}

/** It follows the system's, until the user chooses. */
export function startTheme(): void {
  system.addEventListener("change", apply);
  apply();
}

export function chooseTheme(theme: Theme): void {
  localStorage.setItem(KEY, theme);
  apply();
}

export function useTheme(): Theme {
  const [theme, setTheme] = useState(present);
  useEffect(() => {
    const follow = (): void => setTheme(present());
    changes.addEventListener("change", follow);
    return () => changes.removeEventListener("change", follow);
  }, []);
  return theme;
}

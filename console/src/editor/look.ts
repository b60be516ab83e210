import { EditorView } from "@codemirror/view";

/** The library's marks for faults are images in `data:` URLs, which the page's policy forbids. */
const wavy = (colour: string): Record<string, string> => ({
  backgroundImage: "none !important",
  textDecoration: `underline wavy var(--${colour})`,
  textDecorationSkipInk: "none",
  textUnderlineOffset: "3px",
  backgroundColor: `var(--${colour}-soft)`,
});

export const look = EditorView.theme({
  "&": { color: "var(--text)", fontSize: "13px", height: "100%" },
  "&.cm-focused": { outline: "none" },
  ".cm-scroller": { fontFamily: "var(--mono)", lineHeight: "1.6", fontVariantLigatures: "none" },
  ".cm-content": { padding: "10px 0", caretColor: "var(--text)" },
  ".cm-placeholder": { color: "var(--muted)" },
  ".cm-gutters": { background: "var(--surface)", color: "var(--muted)", border: "none", paddingLeft: "6px" },
  "&.cm-focused .cm-matchingBracket, .cm-snippetField": { background: "var(--accent-soft)" },
  ".cm-lintRange-error": wavy("bad"),
  ".cm-lintRange-warning": wavy("warn"),
  ".cm-tooltip": {
    background: "var(--surface)",
    border: "1px solid var(--line)",
    borderRadius: "8px",
    boxShadow: "var(--lifted)",
    overflow: "hidden",
    maxWidth: "min(560px, 90vw)",
  },
  ".cm-tooltip.cm-tooltip-autocomplete > ul": { fontFamily: "var(--mono)", maxHeight: "15em" },
  ".cm-tooltip.cm-tooltip-autocomplete > ul > li": { padding: "3px 10px" },
  ".cm-tooltip-autocomplete ul li[aria-selected]": { background: "var(--accent-soft)", color: "var(--text)" },
  ".cm-completionMatchedText": { textDecoration: "none", fontWeight: "700" },
  ".cm-completionDetail": { fontStyle: "normal", color: "var(--muted)", marginLeft: "1.5em" },
});

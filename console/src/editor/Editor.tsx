import {
  acceptCompletion,
  autocompletion,
  closeBrackets,
  closeBracketsKeymap,
  insertBracket,
} from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { bracketMatching } from "@codemirror/language";
import { type Diagnostic, nextDiagnostic, setDiagnostics } from "@codemirror/lint";
import type { Text } from "@codemirror/state";
import { EditorView, keymap, lineNumbers, placeholder } from "@codemirror/view";
import type { JSX } from "preact";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import type { Remark, Stream } from "../api/types";
import { Icon } from "../ui/Icon";
import { sentence } from "../ui/format";
import { useLatest } from "../ui/hooks";
import { complete } from "./completion";
import { language } from "./language";
import { look } from "./look";

export interface Mark extends Remark {
  severity: "error" | "warning";
}

interface Props {
  label: string;
  text: string;
  onChange: (text: string) => void;
  /** On Ctrl-Enter. */
  onRun: () => void;
  /** They count only for the text that they were found in. */
  marks?: { text: string; all: Mark[] };
  streams: Stream[];
  isBdpl: boolean;
}

/** The server counts characters, and the editor UTF-16 units. */
function locate(text: Text, { line, column, message, severity }: Mark): Diagnostic {
  const found = text.line(Math.max(1, Math.min(line, text.lines)));
  const offset = [...found.text].slice(0, column - 1).join("").length;
  const word = /^("[^"]*"|<\S*>|[^\s;,(){}]+|\S)/.exec(found.text.slice(offset))?.[0];
  if (word) return { from: found.from + offset, to: found.from + offset + word.length, message, severity };
  // What is missing at the end is marked on the last word that is there.
  const before = text.sliceString(0, found.from + offset).trimEnd();
  return {
    from: before.length - (/\S+$/.exec(before.slice(-100))?.[0].length ?? 0),
    to: before.length,
    message,
    severity,
  };
}

/** Left to itself, Chromium carries the colour of what is typed over into an inline style, which the page's policy forbids. */
const typingOver = EditorView.domEventHandlers({
  beforeinput({ inputType, data }, view) {
    if (inputType !== "insertText" || data === null || view.state.selection.main.empty) return false;
    view.dispatch(
      insertBracket(view.state, data) ??
        view.state.update(view.state.replaceSelection(data), { userEvent: "input.type", scrollIntoView: true }),
    );
    return true;
  },
});

export function Editor(props: Props): JSX.Element {
  const holder = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView>();
  const latest = useLatest(props);
  const { text, marks } = props;

  useLayoutEffect(() => {
    // In a shadow root the library adopts its style sheets, and so needs no inline style.
    const root = holder.current?.attachShadow({ mode: "open" });
    const run = (): boolean => {
      latest.current.onRun();
      return true;
    };
    view.current = new EditorView({
      root,
      parent: root,
      doc: latest.current.text,
      extensions: [
        keymap.of([
          { key: "Mod-Enter", run },
          { key: "Tab", run: acceptCompletion },
          { key: "F8", run: nextDiagnostic },
        ]),
        keymap.of([...closeBracketsKeymap, ...defaultKeymap, ...historyKeymap]),
        autocompletion({
          icons: false,
          override: [(context) => complete(context, latest.current.streams, latest.current.isBdpl)],
        }),
        [
          lineNumbers(),
          history(),
          bracketMatching(),
          closeBrackets(),
          language,
          look,
          typingOver,
          EditorView.lineWrapping,
        ],
        placeholder("Ctrl-Space lists the streams, classes and properties."),
        EditorView.contentAttributes.of({ "aria-label": latest.current.label, tabindex: "0" }),
        EditorView.updateListener.of(({ docChanged, state }) => {
          if (docChanged && state.doc.toString() !== latest.current.text) latest.current.onChange(state.doc.toString());
        }),
      ],
    });
    return () => view.current?.destroy();
  }, [latest]);

  useLayoutEffect(() => {
    const editor = view.current;
    if (editor && editor.state.doc.toString() !== text)
      editor.dispatch({ changes: { from: 0, to: editor.state.doc.length, insert: text } });
  }, [text]);

  useEffect(() => {
    const editor = view.current;
    if (!editor || (marks && marks.text !== text)) return;
    editor.dispatch(setDiagnostics(editor.state, marks?.all.map((mark) => locate(editor.state.doc, mark)) ?? []));
  }, [marks, text]);

  const jumpTo = (mark: Mark): void => {
    const editor = view.current;
    if (!editor) return;
    const { from, to } = locate(editor.state.doc, mark);
    editor.dispatch({ selection: { anchor: from, head: to }, scrollIntoView: true });
    editor.focus();
  };
  return (
    <>
      <div class="editor" ref={holder} />
      <ul class="marks" aria-label="Problems" aria-live="polite">
        {marks?.all.map((mark, at) => (
          <li key={at} class={mark.severity}>
            <Icon name="warning" />
            <button type="button" class="link" onClick={() => jumpTo(mark)}>
              Line {mark.line}
            </button>
            <span>{sentence(mark.message)}</span>
          </li>
        ))}
      </ul>
    </>
  );
}

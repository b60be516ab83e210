import type { ComponentChildren, JSX } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { Icon } from "./Icon";
import { useAction } from "./hooks";
import { Failure } from "./layout";

/** The browser keeps the focus inside, closes it on Escape, and gives the focus back. */
export function Dialog(props: {
  title: string;
  isWide?: boolean;
  onClose: () => void;
  children: ComponentChildren;
}): JSX.Element {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    element?.querySelector<HTMLElement>(".dialog-body :is(input:not([readonly]), textarea, select)")?.focus();
    return () => element?.close();
  }, []);
  return (
    <dialog ref={dialog} class={props.isWide ? "wide" : undefined} aria-label={props.title} onClose={props.onClose}>
      <header>
        <h2>{props.title}</h2>
        <button type="button" class="quiet" aria-label="Close" onClick={props.onClose}>
          <Icon name="close" />
        </button>
      </header>
      <div class="dialog-body">{props.children}</div>
    </dialog>
  );
}

export interface Entries {
  /** Trimmed. */
  text: (name: string) => string;
  all: (name: string) => string[];
}

export function entriesOf(form: HTMLFormElement): Entries {
  const data = new FormData(form);
  const all = (name: string): string[] => data.getAll(name).filter((value) => typeof value === "string");
  return { all, text: (name) => all(name)[0]?.trim() ?? "" };
}

/** It shows the failure of `onSubmit`, and keeps what was typed. */
export function Form(props: {
  submit: string;
  isDangerous?: boolean;
  /** A failure that its fields show already. */
  told?: Error;
  onSubmit: (entries: Entries) => Promise<unknown>;
  children?: ComponentChildren;
}): JSX.Element {
  const action = useAction();
  const footer = useRef<HTMLElement>(null);
  // Enter submits a long form while its end, where the failure shows, is out of view.
  useLayoutEffect(() => {
    if (action.error) footer.current?.scrollIntoView({ block: "nearest" });
  }, [action.error]);
  const submit = (event: JSX.TargetedSubmitEvent<HTMLFormElement>): void => {
    event.preventDefault();
    if (action.isBusy) return;
    const entries = entriesOf(event.currentTarget);
    action.run(() => props.onSubmit(entries));
  };
  return (
    <form onSubmit={submit}>
      {props.children}
      {action.error?.message !== props.told?.message && <Failure error={action.error} />}
      <footer ref={footer}>
        <button class={props.isDangerous ? "danger" : "primary"} aria-busy={action.isBusy}>
          {props.submit}
        </button>
      </footer>
    </form>
  );
}

export function Field(
  props: { label: string; hint?: string; choices?: string[] } & JSX.InputHTMLAttributes<HTMLInputElement>,
): JSX.Element {
  const { label, hint, choices, ...input } = props;
  const id = useId();
  return (
    <div class="field">
      <label for={id}>{label}</label>
      <input
        id={id}
        autocomplete="off"
        spellcheck={false}
        list={choices && `${id}-list`}
        aria-describedby={hint && `${id}-hint`}
        {...input}
      />
      {choices && (
        <datalist id={`${id}-list`}>
          {choices.slice(0, 1000).map((choice) => (
            <option key={choice} value={choice} />
          ))}
        </datalist>
      )}
      {hint && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
}

/** A field of several lines. */
export function TextField(
  props: { label: string; hint: string } & JSX.TextareaHTMLAttributes<HTMLTextAreaElement>,
): JSX.Element {
  const { label, hint, ...textarea } = props;
  const id = useId();
  return (
    <div class="field">
      <label for={id}>{label}</label>
      <textarea id={id} autocomplete="off" spellcheck={false} aria-describedby={`${id}-hint`} {...textarea} />
      <small id={`${id}-hint`}>{hint}</small>
    </div>
  );
}

/** A button that opens a dialog. */
export function Opener(props: {
  label: ComponentChildren;
  title: string;
  class?: string;
  isWide?: boolean;
  children: (close: () => void) => ComponentChildren;
}): JSX.Element {
  const [isOpen, setOpen] = useState(false);
  const close = (): void => setOpen(false);
  return (
    <>
      <button type="button" class={props.class} title={props.title} onClick={() => setOpen(true)}>
        {props.label}
      </button>
      {isOpen && (
        <Dialog title={props.title} isWide={props.isWide} onClose={close}>
          {props.children(close)}
        </Dialog>
      )}
    </>
  );
}

/** For what cannot be undone. */
export function Confirm(props: {
  verb: string;
  what: string;
  class?: string;
  onConfirm: () => Promise<unknown>;
  children: ComponentChildren;
}): JSX.Element {
  return (
    <Opener label={props.verb} title={`${props.verb} ${props.what}`} class={props.class}>
      {(close) => (
        <Form submit={props.verb} isDangerous onSubmit={() => props.onConfirm().then(close)}>
          <p>{props.children}</p>
        </Form>
      )}
    </Opener>
  );
}

/** Radio buttons, so that the arrow keys move between them. */
export function Choice<T extends string>(props: {
  label: string;
  of: readonly T[];
  value: T;
  onChange: (value: T) => void;
}): JSX.Element {
  const name = useId();
  return (
    <div class="choice" role="radiogroup" aria-label={props.label}>
      {props.of.map((option) => (
        <label key={option}>
          <input type="radio" name={name} checked={option === props.value} onChange={() => props.onChange(option)} />
          {option}
        </label>
      ))}
    </div>
  );
}

/** The key `/` leads to it. */
export function Search({
  label,
  value,
  onChange,
}: {
  label: string;
  value: string;
  onChange: (text: string) => void;
}): JSX.Element {
  return (
    <input
      type="search"
      aria-label={label}
      placeholder={label}
      aria-keyshortcuts="/"
      value={value}
      onInput={(event) => onChange(event.currentTarget.value)}
    />
  );
}

/** Text to take elsewhere. The clipboard is there only on a secure origin, so a click also selects it. */
export function Copyable({ label, text }: { label: string; text: string }): JSX.Element {
  const [isCopied, setCopied] = useState(false);
  return (
    <div class="copyable">
      <input readOnly aria-label={label} value={text} onFocus={(event) => event.currentTarget.select()} />
      {isSecureContext && (
        <button type="button" onClick={() => void navigator.clipboard.writeText(text).then(() => setCopied(true))}>
          {isCopied ? "Copied" : "Copy"}
        </button>
      )}
    </div>
  );
}

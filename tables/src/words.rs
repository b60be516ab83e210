//! Names, as they are compared and as messages offer them.

/// The words of a name in lower case, as in `eventTime`, `event_time` or `Event time (UTC)`.
pub(crate) fn words_of(name: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    let mut is_after_small_letter = false;
    for letter in name.chars() {
        if !letter.is_alphanumeric() || (letter.is_uppercase() && is_after_small_letter) {
            words.push(String::new());
        }
        if let Some(word) = words.last_mut().filter(|_| letter.is_alphanumeric()) {
            word.extend(letter.to_lowercase());
        }
        is_after_small_letter = letter.is_lowercase();
    }
    words.retain(|word| !word.is_empty());
    words
}

/// Whether a list with spaces between its words has this one.
pub(crate) fn is_among(word: &str, list: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}

/// An option with its value, as it can be pasted into a shell.
pub(crate) fn option(name: &str, value: &str) -> String {
    let is_plain = value.chars().all(|letter| letter.is_alphanumeric() || "_-+.:/=@".contains(letter));
    let gap = if value.starts_with('-') { '=' } else { ' ' };
    if is_plain && !value.is_empty() {
        format!("--{name}{gap}{value}")
    } else {
        format!("--{name}{gap}'{}'", value.replace('\'', r"'\''"))
    }
}

/// The first few, with "or" before the last.
pub(crate) fn one_of(choices: impl IntoIterator<Item = String>) -> String {
    let mut choices = Vec::from_iter(choices.into_iter().take(4));
    let last = choices.pop().unwrap_or_default();
    if choices.is_empty() { last } else { format!("{} or {last}", choices.join(", ")) }
}

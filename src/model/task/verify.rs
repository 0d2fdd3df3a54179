//! Finding the commands under `Verify:` in a description, which is loose Markdown.

const SHELLS: &[&str] = &["", "sh", "bash", "zsh", "shell", "console", "shell-session"];
/// First words of a line that cannot run apart from its neighbours.
const BINDING: &[&str] = &[
    "cd", "pushd", "export", "unset", "set", "source", ".", "trap", "if", "for", "while", "until",
    "case", "function",
];

/// `None` if there is no such section.
pub(super) fn commands(description: &str) -> Option<Vec<String>> {
    let bytes = description.as_bytes();
    let mut starts = memchr::memchr2_iter(b'V', b'v', bytes);
    starts.find(|&at| starts_with_verify(&bytes[at..]))?;

    let mut found: Option<Vec<String>> = None;
    let (mut inside, mut under_heading, mut after_gap) = (false, false, false);
    let mut has_content = false;
    let mut lines = description.lines();
    while let Some(line) = lines.next() {
        let mut text = line.trim();
        if text.is_empty() {
            after_gap = true;
            continue;
        }
        if let Some(rest) = after_label(text) {
            (inside, under_heading, has_content) = (true, text.starts_with('#'), false);
            found.get_or_insert_default();
            text = rest.trim_start_matches(['*', '_']).trim();
        } else if is_heading(text) {
            inside = false;
        } else if has_content && !under_heading && !line.starts_with([' ', '\t']) {
            inside &= is_item(text) || !(after_gap || is_other_label(text));
        }
        after_gap = false;
        has_content |= !text.is_empty() && !text.ends_with(':');

        let commands = if let Some((fence, language)) = opening_fence(text) {
            let indent = line.len() - line.trim_start().len();
            let body = lines.by_ref().take_while(|it| !it.trim_start().starts_with(fence));
            let body: Vec<&str> = body.map(|it| unindented(it, indent)).collect();
            let is_shell = SHELLS.iter().any(|it| it.eq_ignore_ascii_case(language));
            if is_shell { block_commands(&body) } else { Vec::new() }
        } else {
            code_spans(text)
        };
        if inside {
            found.get_or_insert_default().extend(commands);
        }
    }
    found
}

fn starts_with_verify(bytes: &[u8]) -> bool {
    bytes.get(..6).is_some_and(|word| word.eq_ignore_ascii_case(b"verify"))
}

/// What follows the label: `Verify:` in any dress at the start of a line, or plain within one.
fn after_label(line: &str) -> Option<&str> {
    let bare = line.trim_start_matches(['#', '*', '_', '-', ' ']);
    if starts_with_verify(bare.as_bytes()) {
        let rest = bare[6..].trim_start_matches(['*', '_', ' ']);
        if rest.starts_with(':') || rest.is_empty() {
            return Some(rest.trim_start_matches(':'));
        }
    }
    let (before, rest) = line.split_once("Verify:")?;
    let in_code = before.matches('`').count() % 2 == 1;
    (!in_code && before.trim_end_matches(['*', '_']).ends_with([' ', '('])).then_some(rest)
}

fn is_heading(line: &str) -> bool {
    line.starts_with('#') && line.trim_start_matches('#').starts_with(' ')
}

/// Such as `Notes:` or `**Out of scope:**`.
fn is_other_label(line: &str) -> bool {
    line.split_once(':').is_some_and(|(label, _)| {
        label.split(' ').count() <= 3
            && label.chars().all(|c| c.is_alphabetic() || matches!(c, ' ' | '*' | '_'))
    })
}

/// A list item, or a line that starts as code.
fn is_item(line: &str) -> bool {
    let unnumbered = line.trim_start_matches(|c: char| c.is_ascii_digit());
    ["`", "~~~", "- ", "* ", "+ ", ". ", ") "].iter().any(|it| unnumbered.starts_with(it))
}

fn opening_fence(line: &str) -> Option<(&str, &str)> {
    let mark = line.chars().next().filter(|c| matches!(c, '`' | '~'))?;
    let (fence, language) = line.split_at(line.len() - line.trim_start_matches(mark).len());
    (fence.len() >= 3 && !language.contains('`')).then(|| (fence, language.trim()))
}

fn unindented(line: &str, indent: usize) -> &str {
    let blank = line.len() - line.trim_start_matches([' ', '\t']).len();
    &line[blank.min(indent)..]
}

fn code_spans(mut line: &str) -> Vec<String> {
    let mut spans = Vec::new();
    while let Some(start) = line.find('`') {
        let rest = line[start..].trim_start_matches('`');
        let ticks = &line[start..line.len() - rest.len()];
        let Some((code, after)) = rest.split_once(ticks) else { break };
        let code = code.trim();
        if !code.is_empty() {
            spans.push(code.strip_prefix("$ ").unwrap_or(code).to_owned());
        }
        line = after;
    }
    spans
}

/// A command a line, so that each one's failure counts; one script where lines need each other.
fn block_commands(body: &[&str]) -> Vec<String> {
    let mut lines = body.to_vec();
    if body.iter().any(|it| it.starts_with("$ ")) {
        // A transcript: lines without a prompt are output, unless they continue a command.
        let mut continued = false;
        lines.clear();
        for line in body {
            let command = if continued { Some(*line) } else { line.strip_prefix("$ ") };
            continued = command.is_some_and(|it| it.ends_with('\\'));
            lines.extend(command);
        }
    }
    let trimmed = lines.iter().map(|it| it.trim());
    let commands: Vec<&str> = trimmed.filter(|it| !it.is_empty() && !it.starts_with('#')).collect();
    if commands.len() > 1 && !commands.iter().all(|it| stands_alone(it)) {
        return vec![format!("set -e\n{}", lines.join("\n"))];
    }
    commands.into_iter().map(str::to_owned).collect()
}

fn stands_alone(line: &str) -> bool {
    let first = line.split_whitespace().next().unwrap_or_default();
    !BINDING.contains(&first)
        && !first.contains('=')
        && !line.contains("<<")
        && !line.ends_with(['\\', '|', '&', '{', '('])
        && ['\'', '"'].iter().all(|&quote| line.matches(quote).count().is_multiple_of(2))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_the_code_under_the_label() {
        let cases: &[(&str, &[&str])] = &[
            ("Fix `x`.\nVerify: `a` and `b c`", &["a", "b c"]),
            ("Fix `x`. Verify: `a`", &["a"]),
            ("**Verify:**\r\n\r\n- `a`\r\n\r\n2. ``b `c` d``\r\n\r\nSee `x`.", &["a", "b `c` d"]),
            ("verify:\n`a`\nNotes: keep `x`", &["a"]),
            ("Verify:\n\nRun this:\n\n```sh\n# first\na\n\n! b\n```\n", &["a", "! b"]),
            ("## Verify\n`a`\n\nThen `b`.\n## Design\n`x`", &["a", "b"]),
            ("Verify:\n```console\n$ a\noutput\n```\n```json\n{}\n```", &["a"]),
            ("Verify:\n  ```\n  cd web\n  a\n  ```", &["set -e\ncd web\na"]),
            ("Verify: ```a```", &["a"]),
            ("Verify: by eye", &[]),
        ];
        for (description, expected) in cases {
            assert_eq!(commands(description).unwrap(), *expected, "{description}");
        }
    }

    #[test]
    fn a_mention_is_no_section() {
        for description in
            ["Verify that `x` works", "Add a `Verify:` line to `x`", "```\nVerify: `x`\n```", "vé"]
        {
            assert_eq!(commands(description), None, "{description}");
        }
    }
}

//! Finds the citation marks of a text, in any common style, and the passages that they name.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::record::Passage;
use crate::text::words::ascii_digits;

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

/// Code comes first, so that its brackets are passed over.
static CANDIDATE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?x)
        (?<code> ```(?s:.*?)``` | `[^`\n]+` | \$\$(?s:.*?)\$\$
          | (?: [{,]\s*"[^"\n]*"\s*:\s* | =\ * | [A-Za-z0-9_]\( ) \[ (?: [^\[\]"{}] | \[[^\[\]"]*\] )* \]
          | \[ \s* (?: \[[^\[\]]*\] \s*,\s* )+ \[[^\[\]]*\] \s* \]
          | (?:^|[\s(]) (?: [a-z] | [A-Za-z0-9]+_[A-Za-z0-9_]+ | arr | argv | args ) (?:\[[0-9]+\])+ )
        | (?<definition> \n+ \[\^ (?<defined>[^\[\]]+) \]: [^\n]* )
        | \[ (?<from>[0-9]+) \] [-–] \[ (?<to>[0-9]+) \]
        | (?: \[\[ (?<double>[^\[\]]*) \]\] | [\[［【〔] (?<bracket>[^\[\]［］【】〔〕]*) [\]］】〕] )
          (?: \( (?<link> [^()\s]*[/\#.][^()\s]* (?:\([^()\s]*\)[^()\s]*)? ) (?:\ "[^"\n]*")? \) )?
        | [(（] (?<round>[^()（）\n]*) [)）]
        | < (?<tag> cite | citation | ref | source | doc | sup | co ) (?<attributes> [\s:][^<>]* )? /?>
        | \\cite[pt]? \{ (?<latex>[^{}]*) \}
        | (?<raised> [⁰¹²³⁴-⁹]+ (?:[,˒][⁰¹²³⁴-⁹]+)* )
        | (?<other> (?: \{+ | << | [⟦⟨«] ) [A-Za-z\ :\#]* [0-9]{1,3} (?: \}+ | >> | [⟧⟩»] ) )"#,
    )
});

static SEPARATOR: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"[,;，；、،&]| (?:and|und|et|y) |\]\s*\["));

/// What a passage is called before its id.
static LABEL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?xi) ^ (?: (?:see|cf\.|from)\s+ )?
        (?: (?: (?: document[eo]? | dokument | doc | source | src | passage | reference | ref | context
            | chunk | snippet | evidence | web | citation | cite | id | quellen? | fuente | fonte | lähde | sumber
            | chanzo | orísun | источник | документ | مصدر | المصدر | منبع | स्रोत | উৎস | మూలం
            | แหล่งที่มา | 来源 | 來源 | 文档 | 资料 | 出典 | 文書 | 출처 | 문서 ) s? [\s:：=\#._-]* )+ )",
    )
});

static RANGE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^([0-9]+) ?(?:[-–—~〜]|to) ?([0-9]+)$"));

static ATTRIBUTE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^:(.*)|=\s*"([^"]*)"|=\s*'([^']*)'|=\s*([^\s/]+)"#));

/// After these words, a list of numbers is more likely a value, and a raised number a power.
const BEFORE_VALUES: [&str; 9] =
    ["in", "is", "are", "to", "range", "interval", "list", "array", "vector"];
const BEFORE_POWERS: [&str; 8] =
    ["metre", "metres", "meter", "meters", "feet", "inches", "mile", "miles"];

/// A longer range is no citation.
const LONGEST_RANGE: usize = 100;

/// One entry of a citation.
#[derive(Debug, Clone)]
pub(super) enum Entry {
    /// An index into the passages.
    Passage(usize),
    /// It has the form of an id, but no passage has it.
    Dangling(String),
    /// Anything else, such as a page number.
    Remark(String),
}

pub(super) struct Mark {
    pub span: Range<usize>,
    /// Empty for markup that belongs to another mark, such as an opening tag.
    pub entries: Vec<Entry>,
    /// It is `[id]` or `[id, id]`, with nothing more.
    pub is_plain: bool,
}

#[derive(Default)]
pub(super) struct Marks {
    /// In the order of the text.
    pub read: Vec<Mark>,
    /// How many look like citations, and are none that we know.
    pub not_understood: usize,
}

/// Reads the marks that cite one list of passages.
pub(super) struct MarkReader<'a> {
    passages: &'a [Passage],
    /// If set, a number is a position in the list, and this is the first.
    first: Option<usize>,
    /// The first passage with each id, and with each id less its label. All are made on first use.
    ids: OnceCell<HashMap<&'a str, usize>>,
    bare_ids: OnceCell<HashMap<&'a str, usize>>,
    forms: OnceCell<HashSet<Vec<char>>>,
}

impl<'a> MarkReader<'a> {
    pub fn new(passages: &'a [Passage], first: Option<usize>) -> Self {
        Self {
            passages,
            first,
            ids: OnceCell::new(),
            bare_ids: OnceCell::new(),
            forms: OnceCell::new(),
        }
    }

    fn places(&self, key: fn(&str) -> &str) -> HashMap<&'a str, usize> {
        self.passages.iter().enumerate().rev().map(|(at, passage)| (key(&passage.id), at)).collect()
    }

    pub fn marks(&self, text: &str) -> Marks {
        let (mut marks, mut at) = (Marks::default(), 0);
        while let Some(found) =
            CANDIDATE.captures_at(text, at).filter(|_| !self.passages.is_empty())
        {
            let span = found.get_match().range();
            match self.read(text, &found) {
                Ok(read) => {
                    at = read.last().map_or(span.end, |mark| mark.span.end);
                    marks.read.extend(read);
                }
                Err(is_suspect) => {
                    marks.not_understood += usize::from(is_suspect);
                    // What a parenthesis holds may yet be a citation. A link's address is none.
                    at = found
                        .name("link")
                        .map_or(text.ceil_char_boundary(span.start + 1), |_| span.end);
                }
            }
        }
        marks
    }

    /// The marks of one candidate, or else whether it looks like a citation.
    fn read(&self, text: &str, found: &Captures) -> Result<Vec<Mark>, bool> {
        let span = found.get_match().range();
        let (before, after) = (&text[..span.start], &text[span.end..]);
        let part = |name| found.name(name).map(|part| part.as_str());
        let mark = |span, entries| Mark { span, entries, is_plain: false };
        let cited = |inside: &str| Some(self.entries(inside)).filter(|entries| cites(entries));
        let entries = if part("code").is_some() {
            return Ok(Vec::new());
        } else if let Some(label) = part("defined") {
            cited(label).map(|_| Vec::new()).ok_or(false)?
        } else if let Some((from, to)) = part("from").zip(part("to")) {
            cited(&format!("{from}-{to}")).ok_or(true)?
        } else if let Some(inside) = part("bracket").or(part("double")) {
            return self.read_brackets(text, span, inside, part("link"));
        } else if let Some(inside) = part("round").map(str::trim) {
            // In parentheses, an id is more often that of something else.
            let is_labelled = LABEL.is_match(inside) && !inside.to_lowercase().starts_with("id");
            let is_named = is_labelled || self.with_id(inside).is_some();
            match (inside.parse::<u8>(), is_named) {
                // These also number the points of a sentence.
                (Ok(_), _) => return Err(after.starts_with(['.', '。'])),
                _ if is_address(inside) => vec![self.at_address(inside).ok_or(true)?],
                (_, true) => cited(inside).ok_or(inside.contains([':', '：']))?,
                _ => return Err(false),
            }
        } else if let Some(tag) = part("tag") {
            let values = ATTRIBUTE.captures_iter(part("attributes").unwrap_or_default());
            let values = values.filter_map(|value| value.iter().skip(1).flatten().next());
            let named = values.into_iter().find_map(|value| cited(value.as_str()));
            // Only the next tag can close it.
            let inside = &after[..after.find('<').unwrap_or(after.len())];
            let closing = after[inside.len()..].split_inclusive('>').next();
            let closing = closing.filter(|end| end.starts_with(&format!("</{tag}")));
            let end = closing.map(|end| span.end + inside.len() + end.len());
            return match (named, end) {
                (Some(named), Some(end)) if cited(inside).is_none() && !inside.is_empty() => {
                    Ok(vec![
                        mark(span.clone(), Vec::new()),
                        mark(span.end + inside.len()..end, named),
                    ])
                }
                (Some(named), end) => Ok(vec![mark(span.start..end.unwrap_or(span.end), named)]),
                _ if tag == "sup" && is_power(before, inside) => Err(false),
                (None, Some(end)) => {
                    Ok(vec![mark(span.start..end, cited(inside).ok_or(tag != "sup")?)])
                }
                (None, None) => Err(tag != "sup"),
            };
        } else if let Some(digits) = part("raised") {
            let lowered = |c| "⁰¹²³⁴⁵⁶⁷⁸⁹".chars().zip('0'..='9').find(|&(raised, _)| raised == c);
            let digits =
                String::from_iter(digits.chars().map(|c| lowered(c).map_or(',', |(_, n)| n)));
            let is_note = !is_power(before, &digits) && !after.starts_with(char::is_alphabetic);
            return match cited(&digits).filter(|_| is_note) {
                Some(entries) => Ok(vec![mark(span, entries)]),
                None => Ok(Vec::new()),
            };
        } else if let Some(keys) = part("latex") {
            cited(keys).ok_or(true)?
        } else {
            // After a command or a power, braces are mathematics.
            return Err(before.is_empty() || before.ends_with([' ', '.']));
        };
        Ok(vec![mark(span, entries)])
    }

    fn read_brackets(
        &self,
        text: &str,
        span: Range<usize>,
        inside: &str,
        link: Option<&str>,
    ) -> Result<Vec<Mark>, bool> {
        let (whole, before, after) = (&text[span.clone()], &text[..span.start], &text[span.end..]);
        let entries = self.entries(inside);
        let is_ours = |entry: &str| {
            self.has_form(entry)
                || entry.bytes().all(|byte| byte.is_ascii_digit())
                || matches!(self.entries(entry)[..], [Entry::Remark(_)])
        };
        let is_plain = whole.len() == inside.len() + 2
            && !inside.contains('†')
            && (self.with_id(inside.trim()).is_some()
                || inside.split([',', ';', '，', '、', '،']).map(str::trim).all(is_ours));
        if is_plain {
            let is_sound = entries.iter().all(|entry| matches!(entry, Entry::Passage(_)));
            let is_index = before.ends_with(|c: char| c.is_ascii_lowercase())
                && !after.is_empty()
                && !after.starts_with(['.', ',', ';', '!', '?', '[', '\n']);
            let is_value = entries.len() > 1
                && BEFORE_VALUES.contains(&last_word(before.trim_end_matches([' ', ':'])));
            if whole.len() == text.trim().len() || !is_sound && (is_index || is_value) {
                return Err(false);
            }
        }
        if cites(&entries) {
            return Ok(vec![Mark { span, entries, is_plain }]);
        }
        let Some(passage) = link.and_then(|link| self.with_id(link)) else {
            let mut numbers = inside.split(|c: char| !c.is_ascii_digit());
            let has_number = numbers.any(|digits| (1..=3).contains(&digits.len()));
            let is_list = entries.len() > 3 || inside.contains(['"', '\'', '{']);
            let is_labelled = LABEL.is_match(inside) && inside.contains(':');
            return Err(link.is_none() && !is_list && (has_number || is_labelled));
        };
        // The words of the link stay.
        let words = span.start + whole.find(inside).unwrap_or(0);
        let mark = |span, entries| Mark { span, entries, is_plain: false };
        Ok(vec![
            mark(span.start..words, Vec::new()),
            mark(words + inside.len()..span.end, vec![Entry::Passage(passage)]),
        ])
    }

    /// The entries of a list of ids.
    pub fn entries(&self, inside: &str) -> Vec<Entry> {
        if let (None, Some(passage)) = (self.first, self.with_id(inside.trim())) {
            return vec![Entry::Passage(passage)];
        }
        // OpenAI's assistants write 【message:passage†file】.
        let inside = match inside.split_once('†') {
            Some((place, _)) => place.rsplit(':').next().unwrap_or(place),
            None => inside,
        };
        let listed = SEPARATOR.split(inside).map(str::trim).filter(|entry| !entry.is_empty());
        listed.flat_map(|written| self.entry(written)).collect()
    }

    fn entry(&self, written: &str) -> Vec<Entry> {
        let unlabelled = without_label(written.trim_start_matches(['^', '#', '[']));
        let id = unlabelled.trim_start_matches(['[', '#']).trim_end_matches(']').trim();
        let digits = ascii_digits(id);
        let is_position = self.first.is_some() && digits.parse::<usize>().is_ok();
        let like_id = || {
            let id = Some(id).filter(|&id| id != written)?;
            self.bare_ids.get_or_init(|| self.places(without_label)).get(id).copied()
        };
        if !is_position
            && let Some(at) = self.with_id(written).or_else(|| self.with_id(id)).or_else(like_id)
        {
            return vec![Entry::Passage(at)];
        }
        let numbers: Option<Vec<usize>> = match RANGE.captures(&digits) {
            Some(ends) => ends[1].parse().ok().zip(ends[2].parse().ok()).and_then(|(low, high)| {
                let is_cited = low <= 1 || matches!(self.numbered(low), Entry::Passage(_));
                (is_cited && low < high && high - low < LONGEST_RANGE)
                    .then(|| (low..=high).collect())
            }),
            None if digits.starts_with('+') => None,
            None => digits.split(' ').map(|number| number.parse().ok()).collect(),
        };
        match numbers {
            _ if id != written && self.has_form(written) => vec![Entry::Dangling(written.into())],
            Some(numbers) => numbers.into_iter().map(|number| self.numbered(number)).collect(),
            None if is_address(id) => vec![self.at_address(id).unwrap_or(Entry::Remark(id.into()))],
            None if self.has_form(id) => vec![Entry::Dangling(id.into())],
            None => vec![Entry::Remark(written.into())],
        }
    }

    fn numbered(&self, number: usize) -> Entry {
        let at = self.first.map(|first| number.checked_sub(first));
        match at.unwrap_or_else(|| self.with_id(&number.to_string())) {
            Some(at) if at < self.passages.len() => Entry::Passage(at),
            // Counted from 1, so that it does not come to name the last passage.
            at => Entry::Dangling(at.map_or(number, |at| at.saturating_add(1)).to_string()),
        }
    }

    fn with_id(&self, id: &str) -> Option<usize> {
        self.ids.get_or_init(|| self.places(|id| id)).get(id).copied()
    }

    /// Whether it differs from some passage's id in its numbers alone.
    fn has_form(&self, id: &str) -> bool {
        let forms = || self.passages.iter().map(|passage| form(&passage.id)).collect();
        self.forms.get_or_init(forms).contains(&form(id))
    }

    /// The passage whose id is the address, or its last part.
    fn at_address(&self, address: &str) -> Option<Entry> {
        let last = address.trim_end_matches('/').rsplit(['/', '=', '#']).next()?;
        let numbered = last.parse().ok().map(|number| self.numbered(number));
        let named = || self.with_id(last).map(Entry::Passage);
        let found = self.with_id(address).map(Entry::Passage).or(numbered).or_else(named);
        found.filter(|entry| {
            matches!(entry, Entry::Passage(_)) || self.first.is_some() && last == "0"
        })
    }
}

/// Ids that match nothing make a citation too, unless they look like a year or a list of values.
fn cites(entries: &[Entry]) -> bool {
    let is_dangling = |entry: &Entry| matches!(entry, Entry::Dangling(id) if id.parse::<u64>().ok().is_none_or(|n| n < 1000));
    entries.iter().any(|entry| matches!(entry, Entry::Passage(_)))
        || (1..=3).contains(&entries.len()) && entries.iter().all(is_dangling)
}

/// `doc 1`, `Source: 1` and `D1` are all `1`.
fn without_label(id: &str) -> &str {
    let lettered = id.strip_prefix(['D', 'P', 'S', 'd']).filter(|rest| rest.parse::<u16>().is_ok());
    let rest = LABEL.find(id).map(|label| &id[label.end()..]).filter(|rest| !rest.is_empty());
    lettered.or(rest).unwrap_or(id)
}

/// `d7#1` and `d12#30` have one form.
fn form(id: &str) -> Vec<char> {
    let mut form = Vec::from_iter(id.chars().map(|c| if c.is_ascii_digit() { '0' } else { c }));
    form.dedup_by(|a, b| [*a, *b] == ['0'; 2]);
    form
}

fn is_address(text: &str) -> bool {
    ["http://", "https://"].iter().any(|start| text.starts_with(start)) && !text.contains(' ')
}

fn last_word(text: &str) -> &str {
    &text[text.trim_end_matches(char::is_alphanumeric).len()..]
}

/// Whether what is `raised` after this text is a power, as in `km²` and `10⁻¹`.
fn is_power(before: &str, raised: &str) -> bool {
    let word = last_word(before);
    let has_base =
        (1..4).contains(&word.len()) || before.ends_with(')') || BEFORE_POWERS.contains(&word);
    before.ends_with('⁻') || has_base && raised != "1" && !raised.contains(['[', ','])
}

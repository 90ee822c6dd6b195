//! A list or an object inside a table's cell: JSON, or a Python literal, which pandas writes.

use serde_json::{Map, Value};

use crate::limits::NESTING;

/// `None` unless the whole cell is one list or object.
pub(super) fn nested_in(cell: &str) -> Option<Value> {
    let cell = Some(cell.trim()).filter(|cell| cell.starts_with(['[', '{']))?;
    serde_json::from_str(cell).ok().or_else(|| {
        let mut python = Python(cell);
        python.value(0).filter(|_| python.0.is_empty())
    })
}

/// A value as a table's cell would hold it.
pub(super) fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// The text that is still to be read.
struct Python<'a>(&'a str);

impl Python<'_> {
    fn eat(&mut self, mark: char) -> bool {
        self.0 = self.0.trim_start();
        self.0.strip_prefix(mark).map(|rest| self.0 = rest).is_some()
    }

    fn take(&mut self, bytes: usize) -> Option<&str> {
        let taken;
        (taken, self.0) = self.0.split_at_checked(bytes)?;
        Some(taken)
    }

    fn next(&mut self) -> Option<char> {
        let next = self.0.chars().next()?;
        self.take(next.len_utf8()).map(|_| next)
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        if depth > NESTING {
            return None;
        }
        if let Some((_, end)) = [('[', ']'), ('(', ')')].into_iter().find(|ends| self.eat(ends.0)) {
            let mut items = Vec::new();
            while !self.eat(end) {
                items.push(self.value(depth + 1)?);
                // NumPy writes no commas.
                self.eat(',');
            }
            Some(items.into())
        } else if self.eat('{') {
            let mut fields = Map::new();
            while !self.eat('}') {
                let key = self.value(depth + 1)?;
                let key = key.as_str().map_or_else(|| key.to_string(), str::to_owned);
                self.eat(':').then_some(())?;
                fields.insert(key, self.value(depth + 1)?);
                self.eat(',');
            }
            Some(fields.into())
        } else if let Some(quote) = ['\'', '"'].into_iter().find(|&quote| self.eat(quote)) {
            self.string(quote).map(Value::from)
        } else {
            let in_word = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
            match self.take(self.0.len() - self.0.trim_start_matches(in_word).len())? {
                "True" => Some(true.into()),
                "False" => Some(false.into()),
                "None" | "nan" => Some(Value::Null),
                number => number.parse().ok().map(Value::Number),
            }
        }
    }

    fn string(&mut self, quote: char) -> Option<String> {
        let mut text = String::new();
        loop {
            text.push(match self.next()? {
                end if end == quote => return Some(text),
                '\\' => self.escaped()?,
                plain => plain,
            });
        }
    }

    /// Only the escapes that `repr` writes.
    fn escaped(&mut self) -> Option<char> {
        let digits = match self.next()? {
            'n' => return Some('\n'),
            'r' => return Some('\r'),
            't' => return Some('\t'),
            same @ ('\\' | '\'' | '"') => return Some(same),
            'x' => 2,
            'u' => 4,
            'U' => 8,
            _ => return None,
        };
        char::from_u32(u32::from_str_radix(self.take(digits)?, 16).ok()?)
    }
}

//! Reads a value as the type that is wanted, where that is unambiguous: `7` as an id, the cell
//! `"0.5"` as a number. This gives tables and JSON one path.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Error as _, IntoDeserializer, Visitor};
use serde_json::{Error, Value};

use super::literal::nested_in;
use super::number::{Decimals, number_in};

type OnFields<'a> = &'a dyn Fn(&[&str]);

#[derive(Clone, Copy)]
pub(super) struct Lenient<'a> {
    pub value: &'a Value,
    pub decimals: Decimals,
    /// Whether a cell such as `NA` is a gap.
    pub has_gaps: bool,
    /// Hears the fields of the struct that the value is read as.
    pub on_fields: Option<OnFields<'a>>,
}

/// How R, pandas and spreadsheets write a missing value in a table.
pub(super) const GAPS: [&str; 3] = ["NA", "<NA>", "#N/A"];

impl Lenient<'_> {
    fn of(self, value: &Value) -> Lenient<'_> {
        Lenient { value, decimals: self.decimals, has_gaps: self.has_gaps, on_fields: None }
    }

    /// An object, which a table's cell holds as text.
    fn object<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Value::String(cell) = self.value else { return self.deserialize_any(visitor) };
        match nested_in(cell) {
            Some(value) => self.of(&value).deserialize_any(visitor),
            None => Err(Error::custom("expected an object, written as JSON or Python")),
        }
    }

    /// A list, perhaps in a table's cell. Any other value stands for a list of one.
    fn list<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let nested = self.value.as_str().and_then(nested_in);
        let opens_list = |cell: &str| {
            let inside = cell.trim().strip_prefix('[').map(str::trim_start);
            inside.is_some_and(|inside| {
                inside.starts_with(['"', '\'', '[', '{']) || inside.contains("Document(")
            })
        };
        match nested.as_ref().unwrap_or(self.value) {
            Value::String(cell) if opens_list(cell) => {
                Err(Error::custom("expected a list, written as JSON or Python"))
            }
            list @ (Value::Array(_) | Value::Null) => self.of(list).deserialize_any(visitor),
            one => SeqDeserializer::new([self.of(one)].into_iter()).deserialize_any(visitor),
        }
    }

    fn number<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let cell = match self.value {
            Value::String(cell) => cell,
            Value::Array(items) if items.len() == 1 => return self.of(&items[0]).number(visitor),
            _ => return self.deserialize_any(visitor),
        };
        match cell.trim().parse() {
            Ok(whole) => visitor.visit_i64(whole),
            Err(_) => visitor.visit_f64(number_in(cell, self.decimals).map_err(Error::custom)?),
        }
    }
}

macro_rules! forward {
    ($target:ident: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Lenient<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::String(text) => visitor.visit_str(text),
            Value::Array(items) => SeqDeserializer::new(items.iter().map(|item| self.of(item)))
                .deserialize_any(visitor),
            Value::Object(fields) => {
                let entries = fields.iter().map(|(key, value)| (key.as_str(), self.of(value)));
                MapDeserializer::new(entries).deserialize_any(visitor)
            }
            scalar => scalar.clone().deserialize_any(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            // pandas writes the id 7 as 7.0 once its column has had a gap.
            Value::Number(number) => visitor.visit_str(number.to_string().trim_end_matches(".0")),
            Value::Array(items) => match &items[..] {
                [only] => self.of(only).deserialize_string(visitor),
                _ => {
                    Err(Error::custom(format!("expected a text, found a list of {}", items.len())))
                }
            },
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.value.as_str().map_or_else(|| self.value.to_string(), str::to_lowercase);
        match text.trim() {
            "true" | "yes" | "1" | "1.0" | "1,0" => visitor.visit_bool(true),
            "false" | "no" | "0" | "0.0" | "0,0" => visitor.visit_bool(false),
            _ => Err(Error::custom(format!("expected true or false, found {}", self.value))),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null => visitor.visit_none(),
            Value::String(cell) if cell.trim().is_empty() => visitor.visit_none(),
            Value::String(cell) if self.has_gaps && GAPS.contains(&cell.trim()) => {
                visitor.visit_none()
            }
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.on_fields.inspect(|hear| hear(fields));
        self.object(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.value.clone().deserialize_enum(name, variants, visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward!(deserialize_string: deserialize_str);
    forward!(list: deserialize_seq);
    forward!(object: deserialize_map);
    forward!(number: deserialize_f32 deserialize_f64 deserialize_i32 deserialize_i64);
    forward!(number: deserialize_u8 deserialize_u32 deserialize_u64);
    serde::forward_to_deserialize_any! {
        i8 i16 u16 char bytes byte_buf unit unit_struct tuple tuple_struct identifier
    }
}

impl IntoDeserializer<'_, Error> for Lenient<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

//! Reads a value as the type that is wanted, where that is unambiguous: `7` as an id, the cell
//! `"0.5"` as a number. This gives tables and JSON one path.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Error as _, IntoDeserializer, Visitor};
use serde_json::{Error, Value};

use super::literal::nested_in;

#[derive(Clone, Copy)]
pub(super) struct Lenient<'a> {
    pub value: &'a Value,
    pub decimal_comma: bool,
}

impl Lenient<'_> {
    fn of(self, value: &Value) -> Lenient<'_> {
        Lenient { value, decimal_comma: self.decimal_comma }
    }

    /// A list or an object, which a table's cell holds as text.
    fn nested<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Value::String(cell) = self.value else { return self.deserialize_any(visitor) };
        match nested_in(cell) {
            Some(value) => self.of(&value).deserialize_any(visitor),
            None => Err(Error::custom("expected a list or an object, written as JSON or Python")),
        }
    }

    fn number<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Value::String(cell) = self.value else { return self.deserialize_any(visitor) };
        if let Ok(whole) = cell.trim().parse() {
            return visitor.visit_i64(whole);
        }
        let text = if self.decimal_comma { cell.replace(',', ".") } else { cell.clone() };
        match text.trim().parse::<f64>() {
            Ok(number) if number.is_finite() => visitor.visit_f64(number),
            _ => Err(Error::custom(format!("expected a number, found {cell:?}"))),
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
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.value.as_str().map_or_else(|| self.value.to_string(), str::to_lowercase);
        match text.trim() {
            "true" | "yes" | "1" | "1.0" => visitor.visit_bool(true),
            "false" | "no" | "0" | "0.0" => visitor.visit_bool(false),
            _ => Err(Error::custom(format!("expected true or false, found {}", self.value))),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null => visitor.visit_none(),
            Value::String(cell) if cell.trim().is_empty() => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.nested(visitor)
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
    forward!(nested: deserialize_seq deserialize_map);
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

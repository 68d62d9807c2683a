//! Reads typed sections out of the tree. Every error knows the keys that lead to it.

use std::fmt::Display;
use std::str::FromStr;

use dronekeeper_api::{Invalid, excerpt};
use serde::de::value::{MapAccessDeserializer, SeqDeserializer};
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, Visitor,
};
use serde::forward_to_deserialize_any;

use super::tree::{Entry, Value};

type Keys = &'static [&'static str];

impl Value {
    /// Reads the keys that `T` has, and leaves the others to [`Value::allow_only`].
    pub(in crate::config) fn read<T: DeserializeOwned>(&self) -> Result<T, Invalid> {
        self.expect_section()?;
        let keys = keys_of::<T>();
        T::deserialize(&self.filtered(|key| keys.contains(&key))).map_err(|error| error.0)
    }

    /// Reads the value of one key.
    pub(in crate::config) fn field<T: DeserializeOwned>(&self, key: &str) -> Result<T, Invalid> {
        T::deserialize(self.get(key)).map_err(|error| error.0.within(&[key]))
    }

    pub(in crate::config) fn allow_only(&self, keys: &[Keys]) -> Result<(), Invalid> {
        self.expect_section()?;
        let keys = keys.concat();
        match self.entries().iter().find(|entry| !keys.contains(&entry.key.as_str())) {
            Some(entry) => {
                Err(Invalid::new(&entry.key, format!("unknown key; {}", hint(&entry.key, &keys))))
            }
            None => Ok(()),
        }
    }

    /// The section's `type`, which must be one of `types`.
    pub(in crate::config) fn kind(&self, types: &[&'static str]) -> Result<&'static str, Invalid> {
        self.expect_section()?;
        let Some(kind) = self.field::<Option<String>>("type")? else {
            let is_typo = |entry: &&Entry| {
                entry.key != "type"
                    && strsim::damerau_levenshtein(&entry.key.to_lowercase(), "type") < 2
            };
            return Err(match self.entries().iter().find(is_typo) {
                Some(entry) => Invalid::new(&entry.key, "unknown key; did you mean `type`?"),
                None => Invalid::new("type", format!("is required: one of {}", types.join(", "))),
            });
        };
        let unknown = || {
            Invalid::new(
                "type",
                format!("unknown type `{}`; {}", excerpt(&kind), hint(&kind, types)),
            )
        };
        types.iter().copied().find(|known| *known == kind).ok_or_else(unknown)
    }

    pub(crate) fn expect_section(&self) -> Result<(), Invalid> {
        match self {
            Self::Map(_) | Self::Null => Ok(()),
            _ => Err(self.mismatch("keys with values").0),
        }
    }

    fn mismatch(&self, expected: &str) -> Error {
        de::Error::custom(match self {
            Self::Null => format!("needs a value: {expected}"),
            Self::Scalar(text) => format!("`{}` is not {expected}", excerpt(text)),
            Self::List(_) => format!("expected {expected}, not a list"),
            Self::Map(_) => format!("expected {expected}, not keys with values"),
        })
    }

    fn scalar<T: FromStr>(&self, expected: &str, holds: fn(&T) -> bool) -> Result<T, Error> {
        let parsed = if let Self::Scalar(text) = self { text.parse().ok() } else { None };
        parsed.filter(holds).ok_or_else(|| self.mismatch(expected))
    }
}

/// A hint for an unknown `word`: its likely spelling, or else all the `known` words.
fn hint(word: &str, known: &[&str]) -> String {
    let word = excerpt(word).to_lowercase();
    let likeness = |key: &&str| {
        let is_part = word.len() > 2 && (key.starts_with(&word) || word.starts_with(*key));
        strsim::normalized_damerau_levenshtein(&word, key) + if is_part { 0.4 } else { 0.0 }
    };
    match known.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(best) if likeness(&best) >= 0.6 => format!("did you mean `{best}`?"),
        _ => format!("expected one of {}", known.join(", ")),
    }
}

/// The keys of the struct `T`. A derived `Deserialize` passes them to `deserialize_struct`, so a
/// deserializer that only notes them and fails can find them out.
pub(in crate::config) fn keys_of<T: DeserializeOwned>() -> Keys {
    struct Probe<'a>(&'a mut Keys);

    impl<'de> Deserializer<'de> for Probe<'_> {
        type Error = Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
            Err(de::Error::custom("only asking"))
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &str,
            keys: Keys,
            visitor: V,
        ) -> Result<V::Value, Error> {
            *self.0 = keys;
            self.deserialize_any(visitor)
        }

        forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut keys: Keys = &[];
    let _never_a_value = T::deserialize(Probe(&mut keys));
    keys
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(crate) struct Error(Invalid);

impl de::Error for Error {
    fn custom<T: Display>(message: T) -> Self {
        Self(Invalid { path: Vec::new(), message: message.to_string() })
    }

    fn missing_field(key: &'static str) -> Self {
        Self(Invalid::new(key, "is required"))
    }

    fn unknown_variant(word: &str, known: Keys) -> Self {
        Self::custom(format!("unknown value `{}`; {}", excerpt(word), hint(word, known)))
    }
}

macro_rules! whole_numbers {
    ($($method:ident $visit:ident $kind:ty,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let expected = match <$kind>::MAX as u64 {
                _ if <$kind>::MIN != 0 => "a whole number".to_owned(),
                small @ ..=0xffff => format!("a whole number from 0 to {small}"),
                _ => "a whole number, 0 or more".to_owned(),
            };
            visitor.$visit(self.scalar(&expected, |_| true)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for &Value {
    type Error = Error;

    whole_numbers! {
        deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64,
        deserialize_u16 visit_u16 u16,
        deserialize_u32 visit_u32 u32,
        deserialize_u64 visit_u64 u64,
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Value::Null => visitor.visit_unit(),
            Value::Scalar(_) => self.deserialize_string(visitor),
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Map(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_string(self.scalar("a single value", |_| true)?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_string(visitor)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(self.scalar("true or false", |_| true)?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_f64(self.scalar("a number, 0 or more", |n: &f64| n.is_finite() && *n >= 0.0)?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if *self == Value::Null { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    /// A single value stands for a list of one.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = match self {
            Value::List(items) => items.as_slice(),
            Value::Scalar(_) => std::slice::from_ref(self),
            Value::Null | Value::Map(_) => return Err(self.mismatch("a list")),
        };
        visitor.visit_seq(SeqDeserializer::new(items.iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.expect_section().map_err(Error)?;
        visitor.visit_map(Entries { rest: self.entries(), is_variant: false })
    }

    /// A key without a value counts as left out.
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        keys: Keys,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.allow_only(&[keys]).map_err(Error)?;
        self.filtered(|key| *self.get(key) != Value::Null).deserialize_map(visitor)
    }

    /// A word, or a section whose `type` names the variant.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: Keys,
        visitor: V,
    ) -> Result<V::Value, Error> {
        if let Value::Scalar(word) = self {
            return visitor.visit_enum(word.as_str().into_deserializer());
        }
        let key = self.kind(variants).map_err(Error)?.into();
        let variant = [Entry { key, line: 0, value: self.filtered(|key| key != "type") }];
        visitor.visit_enum(MapAccessDeserializer::new(Entries { rest: &variant, is_variant: true }))
    }

    forward_to_deserialize_any! {
        i8 i16 u8 f32 char bytes byte_buf unit unit_struct tuple tuple_struct
        identifier ignored_any
    }
}

impl IntoDeserializer<'_, Error> for &Value {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

struct Entries<'a> {
    rest: &'a [Entry],
    /// The key is a variant's name, and no part of the path.
    is_variant: bool,
}

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        self.rest
            .first()
            .map(|entry| seed.deserialize(entry.key.as_str().into_deserializer()))
            .transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let entry = self
            .rest
            .split_off_first()
            .ok_or_else(|| de::Error::custom("a value without a key"))?;
        let path: &[&str] = if self.is_variant { &[] } else { &[&entry.key] };
        seed.deserialize(&entry.value).map_err(|error| Error(error.0.within(path)))
    }
}

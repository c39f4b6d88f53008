//! Refusal of repeated keys at any depth, so that what was validated is what a server reads.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use crate::Json;

pub(crate) fn check(value: &Json) -> serde_json::Result<()> {
    if !value.is_object() {
        return value.decode::<Unique>().map(drop);
    }
    // Splitting the top level skips over long strings without unescaping them.
    let members = value.to_object()?;
    let mut nested = members.iter().filter(|(_, member)| member.text().starts_with(['{', '[']));
    nested.try_for_each(|(_, member)| member.decode::<Unique>().map(drop))
}

struct Unique;

impl<'de> Deserialize<'de> for Unique {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_any(Unique)
    }
}

macro_rules! scalars {
    ($($visit:ident($($ty:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $ty)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Unique {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self, A::Error> {
        let mut keys = Vec::new();
        while let Some((key, Self)) = members.next_entry::<String, Self>()? {
            keys.push(key);
        }
        keys.sort_unstable();
        match keys.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(Error::custom(format_args!("the key \"{:.64}\" appears twice; send it once", pair[0]))),
            None => Ok(self),
        }
    }
}

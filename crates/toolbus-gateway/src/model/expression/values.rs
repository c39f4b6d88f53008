//! From JSON to CEL's values, and back.

use std::collections::HashMap;

use cel::common::types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt};
use cel::common::value::Val;
use toolbus::Json;
use toolbus::unstable::Node;
use toolbus::unstable::overload::steps::spend;

use super::Reads;
use super::metering::{OF_MAP, OF_VALUE, TOO_COSTLY, allocate};

/// As deep as the keys of arguments are checked.
const MAX_DEPTH: usize = 128;

/// Which numbers that do not fit 64 bits may be rounded. The others are refused.
#[derive(Clone, Copy)]
pub(super) enum Rounds {
    Nothing,
    Fractions,
    All,
}

impl Rounds {
    fn allows(self, number: &str) -> bool {
        matches!(self, Self::All) || (matches!(self, Self::Fractions) && number.contains('.'))
    }
}

/// Decodes what is read, and leaves out the rest. A whole number is an `int`, so that arithmetic with a plain
/// literal works.
pub(super) fn from_json<'a>(node: Node<'a>, reads: &Reads, rounds: Rounds) -> Result<Box<dyn Val + 'a>, String> {
    convert(node, reads, rounds, MAX_DEPTH)
}

fn convert<'a>(node: Node<'a>, reads: &Reads, rounds: Rounds, room: usize) -> Result<Box<dyn Val + 'a>, String> {
    let (text, take) = (node.text(), |bytes| allocate(bytes).map_err(|_| TOO_COSTLY.to_owned()));
    let room = room.checked_sub(1).ok_or("a value nests too deep")?;
    let each = if reads.is_whole { Some(reads) } else { reads.each.as_deref() };
    take(OF_VALUE)?;
    Ok(match text.as_bytes()[0] {
        b'{' => {
            take(OF_MAP)?;
            let mut members = HashMap::new();
            for (key, member) in node.members().take_while(|(key, member)| spend(key.len() + member.cost())) {
                let value = match reads.member(&key) {
                    Some(reads) => convert(member, reads, rounds, room)?,
                    None if each.is_some() => Box::new(CelNull),
                    None => continue,
                };
                take(OF_VALUE)?;
                members.insert(CelMapKey::String(key.into()), value);
            }
            Box::new(CelMap::from(members))
        }
        b'[' => {
            let count = each.map_or(0, |_| node.count());
            take(count.saturating_mul(size_of::<Box<dyn Val>>()))?;
            let mut elements: Vec<Box<dyn Val + 'a>> = Vec::with_capacity(count);
            for element in node.elements().take(count).take_while(|element| spend(element.cost())) {
                elements.push(match each.filter(|reads| reads.is_any()) {
                    Some(reads) => convert(element, reads, rounds, room)?,
                    None => Box::new(CelNull),
                });
            }
            Box::new(CelList::from(elements))
        }
        b'"' => {
            take(if memchr::memchr(b'\\', text.as_bytes()).is_some() { text.len() } else { 0 })?;
            spend(text.len() / 16);
            Box::new(CelString::from(node.as_str().unwrap_or_default()))
        }
        b'n' => Box::new(CelNull),
        first @ (b't' | b'f') => Box::new(CelBool::from(first == b't')),
        _ => match (text.parse::<i64>(), text.parse::<u64>(), text.parse::<f64>().unwrap_or(f64::NAN)) {
            (Ok(whole), ..) => Box::new(CelInt::from(whole)),
            (_, Ok(whole), _) => Box::new(CelUInt::from(whole)),
            (.., number)
                if !rounds.allows(text)
                    && (!number.is_finite() || text.parse().is_ok_and(|it: Json| it.has_long_numbers())) =>
            {
                return Err(
                    "it computes with a number that has more digits than 64 bits hold, which would round it".into()
                );
            }
            (.., number) => Box::new(CelDouble::from(number)),
        },
    })
}

/// `None` if JSON has no such value.
pub(super) fn to_json(value: &dyn Val) -> Option<Json> {
    let mut text = String::new();
    write(value, &mut text)?;
    text.parse().ok()
}

fn write(value: &dyn Val, out: &mut String) -> Option<()> {
    if let Some(list) = value.downcast_ref::<CelList<'_>>() {
        out.push('[');
        for (index, element) in list.iter().enumerate() {
            out.push_str(if index > 0 { "," } else { "" });
            write(&**element, out)?;
        }
        out.push(']');
    } else if let Some(map) = value.downcast_ref::<CelMap<'_>>() {
        let mut members = Vec::from_iter(map.inner());
        members.sort_unstable_by_key(|(key, _)| *key);
        out.push('{');
        for (index, (key, member)) in members.into_iter().enumerate() {
            let key = to_json(key.inner())?;
            out.push_str(if index > 0 { "," } else { "" });
            out.push_str(&if key.as_str().is_some() { format!("{key}:") } else { format!("\"{key}\":") });
            write(&**member, out)?;
        }
        out.push('}');
    } else if let Some(text) = value.downcast_ref::<CelString<'_>>() {
        out.push_str(Json::from(text.inner()).text());
    } else {
        out.push_str(&cel::Value::try_from(value).ok()?.json().ok()?.to_string());
    }
    Some(())
}

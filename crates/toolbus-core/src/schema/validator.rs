//! A compiled schema, which checks JSON text without building a tree from it.

use std::sync::OnceLock;

use jsonschema::json::Node as _;
use jsonschema::{Keyword, PatternOptions, ValidationError};
use serde_json::Value;
use toolbus_protocol::{Json, Outline};

use super::bounds::{self, Traits};
use super::instance::{Instance, Reading, Text};
use super::{Spelling, coerce, explain, walk};
use crate::Pattern;
use crate::overload::steps::{is_spent, may_read, may_stay};

/// Strings inside strings are undone this many levels deep.
const COERCIONS: usize = 6;
/// How many faults are collected at first, and once some have turned out to be slips that can be corrected.
const FAULTS: (usize, usize) = (64, 4096);
/// The validator recurses.
const MAX_DEPTH: usize = 128;
/// The largest value whose faults are told where they have to keep whole values.
const MAX_KEPT: usize = 16 << 10;
/// How often the pattern for a key may backtrack.
const KEY_BACKTRACKS: usize = 2000;

pub(crate) struct Validator {
    compiled: OnceLock<Result<jsonschema::Validator<Text>, String>>,
    schema: Json,
    traits: Traits,
}

/// The keyword `pattern`, with its source.
struct Matches(Pattern, String);

impl<'i> Keyword<'i, Text> for Matches {
    fn validate(&self, instance: Instance<'i>) -> Result<(), ValidationError<'i>> {
        let fault = || ValidationError::custom(format!("expected text that matches /{:.500}/", self.1));
        self.is_valid(instance).then_some(()).ok_or_else(fault)
    }

    fn is_valid(&self, instance: Instance<'i>) -> bool {
        instance.as_string().is_none_or(|text| self.0.is_match(&text))
    }
}

fn build(schema: &Value) -> Result<jsonschema::Validator<Text>, String> {
    let options = jsonschema::options_for::<Text>().offline().should_validate_formats(false);
    let options = options.with_pattern_options(PatternOptions::fancy_regex().backtrack_limit(KEY_BACKTRACKS));
    let options = options.with_keyword("pattern", |_, source, _| {
        let compiled = source.as_str().and_then(|source| Some(Matches(Pattern::of_schema(source)?, source.into())));
        Ok(Box::new(compiled.ok_or_else(|| ValidationError::schema(format!("{source} is not a \"regex\"")))?))
    });
    options.build(schema).map_err(|error| match error.instance_path().as_str() {
        "" => format!("{:.300}", error.to_string()),
        place => format!("at {place}, {:.300}", error.to_string()),
    })
}

/// `nullable` lets null pass. The keywords about a string's content assert nothing, though draft-07 allows that.
fn as_meant(schema: &Json) -> Json {
    if !["\"nullable\"", "\"content"].iter().any(|word| schema.text().contains(word)) {
        return schema.clone();
    }
    walk::rewrite(schema, &mut |part| {
        part.retain(|key, _| !matches!(key, "contentEncoding" | "contentMediaType"));
        walk::spell_out_nullable(part);
    })
}

fn whole(what: &str) -> String {
    format!("- (the whole value): {what}")
}

/// The fault of a value whose check has run out of steps.
pub(super) fn too_costly() -> String {
    whole("checking it against the schema takes more work than `max_check_steps` allows; try less, or shorter text")
}

impl Validator {
    /// Compiles a schema of draft 2020-12, or of the draft that its `$schema` names.
    pub fn compile(schema: &Json) -> Result<Self, String> {
        bounds::check_size(schema)?;
        let schema = &as_meant(schema);
        let value: Value = schema.decode().map_err(|error| error.to_string())?;
        let traits = bounds::check(&value)?;
        Ok(Self { compiled: Ok(build(&value)?).into(), schema: schema.clone(), traits })
    }

    /// Frees the compiled form, which is many times the size of the schema, until it is first needed.
    pub fn shrink(&mut self) {
        self.compiled.take();
    }

    /// Checks a value as it is. The error lists its faults, one to a line.
    pub fn check(&self, value: &Json) -> Result<(), String> {
        may_read(value).then_some(()).ok_or_else(too_costly)?;
        if value.text().len() > MAX_DEPTH && value.nests_deeper(MAX_DEPTH) {
            return Err(whole(&format!("nests deeper than {MAX_DEPTH} levels")));
        }
        self.faults(value, FAULTS.0, |faults, is_all| self.explain(faults, is_all))?.map_or(Ok(()), Err)
    }

    /// Checks what a model wrote. Returns a corrected value where that one fits and the given one
    /// does not; see `coerce`. A near miss of one of the `names` is refused.
    pub fn admit(&self, given: &Json, names: &Spelling) -> Result<Option<Json>, String> {
        let mut corrected = None;
        for round in 0.. {
            let value = corrected.as_ref().unwrap_or(given);
            may_read(value).then_some(()).ok_or_else(too_costly)?;
            value.check_keys().map_err(|error| format!("- {error}"))?;
            names.check(value)?;
            let next = self.faults(value, if round == 0 { FAULTS.0 } else { FAULTS.1 }, |faults, is_all| {
                let next = (round < COERCIONS).then(|| coerce::correct(value, faults)).flatten();
                next.ok_or_else(|| self.explain(faults, is_all))
            })?;
            match next {
                Some(next) => corrected = Some(next?),
                None => break,
            }
        }
        Ok(corrected)
    }

    /// The members of an object at which it does not fit.
    pub fn faulty_members(&self, value: &Json) -> Vec<String> {
        let members = |faults: &[ValidationError<'_>], _| faults.iter().flat_map(explain::members).collect();
        self.faults(value, FAULTS.0, members).ok().flatten().unwrap_or_default()
    }

    fn explain(&self, faults: &[ValidationError<'_>], is_all: bool) -> String {
        if may_stay(8 * self.schema.text().len()) {
            explain::faults(faults, is_all, &self.schema)
        } else {
            too_costly()
        }
    }

    /// Gives about `most` faults of a value to `read`, if it has any, and says whether those are all.
    fn faults<T>(
        &self,
        value: &Json,
        most: usize,
        read: impl FnOnce(&[ValidationError<'_>], bool) -> T,
    ) -> Result<Option<T>, String> {
        let Traits { explained_depth, is_repetitive, matches_keys, backtracks_on_keys, compile_steps } = self.traits;
        (self.compiled.get().is_some() || may_stay(compile_steps)).then_some(()).ok_or_else(too_costly)?;
        let compiled = self.compiled.get_or_init(|| build(&self.schema.decode().map_err(|error| error.to_string())?));
        let (compiled, outline) = (compiled.as_ref()?, Outline::new(value));
        let (root, reading) =
            (Instance(outline.root()), Reading { matches_keys, backtracks_on_keys, ..Reading::default() });
        match reading.run(|| compiled.is_valid(root)).0 {
            _ if is_spent() => return Err(too_costly()),
            true => return Ok(None),
            false => {}
        }
        let unexplained = |why| whole(&format!("does not fit the schema, and {why} to say where; try a smaller part"));
        if explained_depth.is_some_and(|limit| value.nests_deeper(limit)) {
            return Err(unexplained("nests too deep"));
        }
        // If such a pattern gives up, the validator looks for its key in the value that it has kept.
        if backtracks_on_keys && value.text().len() > MAX_KEPT {
            return Err(unexplained("is too large"));
        }
        let reading = Reading { most_faults: Some(most), keeps_values: backtracks_on_keys, ..reading };
        let (mut faults, reading) = reading.run(|| match is_repetitive {
            true => Vec::from_iter(compiled.validate(root).err()),
            false => compiled.iter_errors(root).collect(),
        });
        // Those that came after the last one wanted were found in values that looked emptier than they are.
        let mut left = Some(most);
        faults.retain(|fault| {
            let was_wanted = left.is_some();
            left = left.and_then(|left| left.checked_sub(explain::count(fault))).filter(|left| *left > 0);
            was_wanted
        });
        match faults.is_empty() || reading.has_given_up() {
            _ if is_spent() => Err(too_costly()),
            true => Err(unexplained("is too large")),
            false => Ok(Some(read(&faults, reading.faults < most))),
        }
    }
}

//! What guards look for. A regular expression finds a candidate in linear time, and a check of bounded length decides.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::{Signs, numbers};

/// Where one has a group, only that is the secret.
const SECRETS: [&str; 22] = [
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:[\w+/=\s:,.\\]|-\w){40,}(?:-----END [A-Z ]{0,40}-----)?",
    // Its start alone matches too, or a long text without a dot would be read again for each other match.
    r"eyJ[\w-]{8,}(?:\.ey[\w-]{8,}\.[\w-]*)?",
    r#"://[\w.%+-]{0,128}:([[:graph:]--[/"'<>`\\]]{1,256})@[\w\[]"#,
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    r#"(?i:secret_?access_?key)["' :=]{1,6}([A-Za-z0-9/+]{40})"#,
    r"AccountKey=([A-Za-z0-9/+]{40,}=*)",
    r"gh[opsur]_[A-Za-z0-9]{30,}",
    r"github_pat_\w{22,}",
    r"gl(?:pat|dt|rt)-[\w.-]{19,}\w",
    r"(?:xox[abeprs]|xapp)-\d[\w-]{10,}",
    r"hooks\.slack\.com/services/([\w/]{30,})",
    r"sk-[\w-]{20,}",
    r"(?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{16,}",
    r"AIza[\w-]{35}",
    r"(?:ya29\.|GOCSPX-)[\w.-]{19,}[\w-]",
    r"(?:npm|hf|gsk|ntn|lin_api|shp(?:at|ss|ca)|dop_v1)_[A-Za-z0-9]{30,}",
    r"pypi-AgE[\w-]{40,}",
    r"SG\.[\w-]{20,}\.[\w-]{40,}",
    r"ATATT3[\w=-]{40,}",
    r"hvs\.[\w-]{24,}",
    r"dapi[0-9a-f]{32}",
    r"tb[ar]_[\w.-]{40,}",
];
/// Letters are Latin, Greek or Cyrillic, since other scripts put no space before an address.
const EMAIL: &str = r"[A-Za-z0-9_À-ԯ][A-Za-z0-9À-ԯ._%+'-]*@(?:[A-Za-z0-9À-ԯ-]+\.)+[A-Za-z]{2,24}";
const CARD: &str = r"\d{4}(?:[ -]\d{4}){2}(?:[ -]\d{4}[ -]\d{3}\b|[ -]\d{1,4})?|\d{4}[ -]\d{6}[ -]\d{4,5}|\d{12,}";
const SSN: &str = r"\d{3}-\d\d-\d{4}|\d{3} \d\d \d{4}|(?i:ssn|social security)\D{1,24}(\d{9})";
const PHONES: [&str; 5] = [
    r"\+[1-9]\d{0,2}(?:[ .-]?\(\d{1,4}\))?(?:[ .-]?\d){6,14}",
    r"\(\d{2,4}\) ?\d{3,4}[ .-]\d{3,4}",
    r"(?:(?:00)?1-)?\d{3}-\d{3}-\d{4}|\d{3}\.\d{3}\.\d{4}",
    r"0[1-9]\d{0,3}(?: \d{2,7}){1,4}|0[1-9](?:\.\d\d){4}",
    r#"(?i:phone|mobile|fax|\b(?:tel|cell|call|dial)\b)[a-zA-Z_ :.#"=\n]{1,20}(\d(?:[ -]?\d){6,13})"#,
];
/// The flags of England, Scotland and Wales are made of tags, and come first so that they are passed over.
const INVISIBLE: &str = concat!(
    r"\x{1F3F4}\x{E0067}\x{E0062}[\x{E0061}-\x{E007A}]{3}\x{E007F}",
    r"|[\x{E0000}-\x{E007F}\x{202A}-\x{202E}\x{2066}-\x{2069}\x{200B}\x{2060}-\x{2064}\x{FE00}-\x{FE0F}\x{E0100}-\x{E01EF}]+",
);
/// What follows an `@` and a dot in code, and is seldom a domain.
const EXTENSIONS: [&str; 16] = [
    "css", "gif", "gz", "html", "jpeg", "jpg", "js", "json", "mjs", "png", "service", "svg", "tgz", "ts", "webp",
    "yaml",
];

#[derive(Clone)]
pub(crate) enum Detector {
    Invisible,
    Secret,
    Iban,
    Card,
    Ssn,
    Email,
    Phone,
    Pattern(Regex),
}

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("it is a regular expression")
}

/// The letter of an escape such as `\n` is no part of a word.
fn starts_a_word(before: &str) -> bool {
    let mut back = before.chars().rev();
    back.next().is_none_or(|last| !last.is_ascii_alphanumeric() || back.next() == Some('\\'))
}

/// Whether a number is not a part of a longer one, such as a hash, a UUID, a decimal or a version.
fn stands_alone(text: &str, range: &Range<usize>) -> bool {
    let (before, after) = (&text[..range.start], &text[range.end..]);
    let goes_on = |mut next: std::str::Chars<'_>| match next.next() {
        Some('.' | '-') => next.next().is_some_and(|it| it.is_ascii_digit()),
        other => other.is_some_and(|it| it.is_ascii_alphanumeric()),
    };
    let ends_hex = |rest: &str| rest.bytes().rev().take_while(u8::is_ascii_hexdigit).take(4).count() == 4;
    let follows = before
        .strip_suffix(['.', '-'])
        .is_some_and(|rest| rest.ends_with(|it: char| it.is_ascii_digit()) || ends_hex(rest));
    starts_a_word(before) && !follows && !goes_on(after.chars())
}

/// The range without the letter of an escape in front.
fn email(text: &str, Range { mut start, end }: Range<usize>) -> Option<Range<usize>> {
    start += usize::from(text[..start].ends_with('\\') && text[start..].starts_with(['n', 'r', 't']));
    let (local, domain) = text[start..end].split_once('@')?;
    let is_code = ["", "git"].contains(&local)
        || domain.split('.').next().is_some_and(|first| ["self", "this"].contains(&first))
        || domain.rsplit('.').next().is_some_and(|last| EXTENSIONS.contains(&last))
        || (text[end..].starts_with('(') && domain.rsplit('.').next().is_some_and(|last| last.len() > 3))
        || text[end..].strip_prefix('_').is_some_and(|rest| rest.starts_with(char::is_alphanumeric));
    (!is_code).then_some(start..end)
}

impl Detector {
    /// In the order in which they run. Hidden characters go first, since they can split what the others look for.
    pub const BUILT_IN: [(&str, Self); 7] = [
        ("invisible", Self::Invisible),
        ("secret", Self::Secret),
        ("iban", Self::Iban),
        ("card", Self::Card),
        ("ssn", Self::Ssn),
        ("email", Self::Email),
        ("phone", Self::Phone),
    ];

    fn candidates(&self) -> &Regex {
        static ALL: [LazyLock<Regex>; 7] = [
            LazyLock::new(|| compile(INVISIBLE)),
            LazyLock::new(|| compile(&format!("(?-u){}", SECRETS.join("|")))),
            LazyLock::new(|| compile(r"(?-u)[A-Za-z]{2}\d\d")),
            LazyLock::new(|| compile(&format!("(?-u){CARD}"))),
            LazyLock::new(|| compile(&SSN.replace(r"\d", "[0-9]").replace(r"\D", "[^0-9]"))),
            LazyLock::new(|| compile(EMAIL)),
            LazyLock::new(|| compile(&format!(r"(?-u)(?:{})(?:x\d{{1,5}})?", PHONES.join("|")))),
        ];
        match self {
            Self::Invisible => &ALL[0],
            Self::Secret => &ALL[1],
            Self::Iban => &ALL[2],
            Self::Card => &ALL[3],
            Self::Ssn => &ALL[4],
            Self::Email => &ALL[5],
            Self::Phone => &ALL[6],
            Self::Pattern(own) => own,
        }
    }

    /// If this is false, it finds nothing in a text with these signs, under whatever key.
    pub fn may_find(&self, signs: &Signs) -> bool {
        match self {
            Self::Invisible => signs.has_non_ascii,
            Self::Iban => signs.has_code,
            Self::Card | Self::Ssn | Self::Phone => !signs.numbers.is_empty(),
            Self::Email => signs.has_at,
            Self::Secret | Self::Pattern(_) => true,
        }
    }

    /// Whether the [`Signs`] of a text can rule it out.
    pub fn needs_signs(&self) -> bool {
        !self.may_find(&Signs::default())
    }

    /// What counts of a candidate, if anything does.
    fn confirm(&self, text: &str, range: Range<usize>, is_group: bool) -> Option<Range<usize>> {
        let found = &text[range.clone()];
        let is_real = match self {
            // One variation selector picks the form of a letter or an emoji.
            Self::Invisible => {
                !found.starts_with('\u{1F3F4}') && !matches!(found.parse(), Ok('\u{FE00}'..='\u{FE0F}' | '\u{E0100}'..))
            }
            Self::Secret if is_group => {
                !found.starts_with(['$', '{', '*']) && !found.starts_with("%s") && found != "[secret]"
            }
            Self::Secret if found.starts_with("eyJ") => found.contains('.'),
            // Only a prefix as short as this one also ends ordinary words.
            Self::Secret => {
                let is_random = || found.contains(|it: char| it.is_ascii_digit() || it.is_ascii_uppercase());
                !found.starts_with("sk-") || (starts_a_word(&text[..range.start]) && is_random())
            }
            Self::Iban if !starts_a_word(&text[..range.start]) => false,
            Self::Iban => {
                let end = range.start + numbers::iban(&text[range.start..])?;
                return (!text[end..].starts_with(|it: char| it.is_ascii_alphanumeric())).then_some(range.start..end);
            }
            Self::Card => {
                // The last group may be the card's security code.
                let ends = [Some(found.len()), found.rfind([' ', '-'])].into_iter().flatten();
                let mut ranges = ends.filter(|end| *end <= 23).map(|end| range.start..range.start + end);
                return ranges.find(|range| numbers::is_card(&text[range.clone()]) && stands_alone(text, range));
            }
            Self::Ssn => numbers::is_ssn(found) && stands_alone(text, &range),
            Self::Email => return email(text, range),
            Self::Phone => {
                let is_date = found.len() >= 10 && [4, 7].iter().all(|at| found.as_bytes()[*at] == b'-');
                let least = if is_group { 7 } else { 8 + usize::from(found.starts_with('0')) };
                numbers::digits(found).len() >= least
                    && !is_date
                    && (stands_alone(text, &range) || text[range.end..].starts_with("-"))
                    && starts_a_word(&text[..range.start])
            }
            Self::Pattern(_) => !found.is_empty(),
        };
        is_real.then_some(range)
    }

    /// [`Detector::find`] for the value of a member, whose key may say what it is.
    pub fn find_under(&self, key: &str, text: &str) -> Vec<Range<usize>> {
        let shortest = match self {
            // Only AWS's secret key is known by its name.
            Self::Secret => 40,
            Self::Ssn | Self::Phone | Self::Pattern(_) => 4,
            _ => return Vec::new(),
        };
        if !(1..=64).contains(&key.len()) || !(shortest..=4096).contains(&text.len()) {
            return Vec::new();
        }
        let (member, start) = (format!("\"{key}\": \"{text}\""), key.len() + 5);
        let inside = self
            .find(&member)
            .map(|found| found.start.saturating_sub(start)..found.end.saturating_sub(start).min(text.len()));
        inside.filter(|range| !range.is_empty()).collect()
    }

    /// In order, and without overlap.
    pub fn find<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
        self.find_within(text, 0..text.len())
    }

    /// The same as [`Detector::find`], but it reads only where the text's signs say that it may find something.
    pub fn find_by<'a>(&'a self, text: &'a str, signs: &'a Signs) -> impl Iterator<Item = Range<usize>> + 'a {
        let (stretches, whole) = match self {
            Self::Card | Self::Ssn | Self::Phone => (&signs.numbers[..], None),
            _ => (&[][..], Some(0..text.len())),
        };
        stretches.iter().cloned().chain(whole).flat_map(|stretch| self.find_within(text, stretch))
    }

    fn find_within<'a>(&'a self, text: &'a str, stretch: Range<usize>) -> impl Iterator<Item = Range<usize>> + 'a {
        let (regex, mut at, read) = (self.candidates(), stretch.start, &text[..stretch.end]);
        std::iter::from_fn(move || {
            loop {
                let whole = regex.find_at(Some(read).filter(|_| at <= read.len())?, at)?;
                let has_groups = regex.captures_len() > 1 && !matches!(self, Self::Pattern(_));
                let group = has_groups
                    .then(|| regex.captures_at(read, whole.start())?.iter().skip(1).flatten().next())
                    .flatten();
                if let Some(range) = self.confirm(text, group.unwrap_or(whole).range(), group.is_some()) {
                    at = range.end;
                    return Some(range);
                }
                // A number in groups may begin at the next group.
                let next_group = whole.as_str().find(' ').filter(|_| matches!(self, Self::Card));
                at = next_group
                    .map_or(whole.end(), |space| whole.start() + space)
                    .max(text.ceil_char_boundary(whole.start() + 1));
                if whole.start() == text.len() {
                    return None;
                }
            }
        })
    }
}

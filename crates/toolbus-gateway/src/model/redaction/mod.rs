//! Finding sensitive text, and taking it out of JSON.

pub(crate) mod credentials;
mod detectors;
mod numbers;
mod path;
mod rewrite;
mod signs;
#[cfg(test)]
mod tests;

pub(crate) use self::detectors::Detector;
pub(crate) use self::path::{JsonPath, Step};
pub(crate) use self::rewrite::{Editor, Layout, rewrite, rewrite_text};
pub(crate) use self::signs::Signs;

/// The text with each of these ranges replaced, and their number. `None` if there is none. They are in order, and do not overlap.
pub(crate) fn replace(
    text: &str,
    ranges: impl Iterator<Item = std::ops::Range<usize>>,
    with: &str,
) -> Option<(String, usize)> {
    let (mut out, mut copied, mut count) = (String::new(), 0, 0);
    for range in ranges {
        out.extend([&text[copied..range.start], with]);
        (copied, count) = (range.end, count + 1);
    }
    (count > 0).then(|| (out + &text[copied..], count))
}

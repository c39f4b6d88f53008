//! What the compiler says about a misused attribute.

#[test]
#[ignore = "compares the messages of one version of the compiler, which `rust-version` names"]
fn a_misuse_says_what_to_write_instead() {
    trybuild::TestCases::new().compile_fail("tests/misuse/*.rs");
}

//! A sealed token opens as it was issued, and in no other form.
#![no_main]

use std::time::Duration;

use toolbus_core::Sealer;

libfuzzer_sys::fuzz_target!(|input: (u16, u8, &str, &[u8])| {
    let (at, cut, inserted, content) = input;
    let (sealer, binding) = (Sealer::from_secret("a secret of the fuzzer").unwrap(), Sealer::binding_for(None, "one"));
    let token = sealer.seal(&binding, Duration::from_secs(3600), content);
    assert_eq!(sealer.open(&binding, &token).unwrap(), content);
    assert!(sealer.open(&Sealer::binding_for(None, "another"), &token).is_err());
    assert!(sealer.open(&binding, inserted).is_err());

    let (head, tail) = token.split_at(usize::from(at) % (token.len() + 1));
    let changed = [head, inserted, tail.get(usize::from(cut)..).unwrap_or_default()].concat();
    assert_eq!(sealer.open(&binding, &changed).is_ok(), changed == token);
});

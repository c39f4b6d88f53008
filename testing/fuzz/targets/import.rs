//! A client's list of servers is refused, or becomes a `toolbus.toml` without faults.
#![no_main]

use std::sync::LazyLock;

use tempfile::TempDir;
use toolbus_gateway::Config;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // These keys would have it read files outside its folder.
    if ["envFile", "env_file", "include "].iter().any(|key| memchr::memmem::find(bytes, key.as_bytes()).is_some()) {
        return;
    }
    let [list, imported] = ["list", "toolbus.toml"].map(|name| FOLDER.path().join(name));
    std::fs::write(&list, bytes).unwrap();
    let Ok((text, _)) = Config::import(&list) else { return };
    std::fs::write(&imported, &text).unwrap();
    assert_eq!(Config::check(&imported).unwrap().faults, [""; 0], "{text}");
});

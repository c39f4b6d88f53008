//! What a confined command can do. The tests need a kernel with Landlock, as the gateway does.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tokio::process::Command;

use super::*;

pub const TENANTS: &str = r#"toolsets.all = ["*"]
    tenants.a = { keys = { ann = "key-of-ann-0123456789", amy = "key-of-amy-0123456789" }, toolsets = ["all"] }
    tenants.b = { keys = { ben = "key-of-ben-0123456789" }, toolsets = ["all"] }
"#;

/// Its one tool runs a line of shell.
const SHELL: &str = r#"while read -r line; do
    id=$(echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
    case "$line" in
    *'"initialize"'*) result='{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"a","version":"1"}}' ;;
    *tools/list*) result='{"tools":[{"name":"run","inputSchema":{"type":"object"}}]}' ;;
    *tools/call*)
        failed=false
        said=$(sh -c "$(echo "$line" | sed 's/.*"line":"\([^"]*\)".*/\1/')" 2>&1 </dev/null) || failed=true
        result="{\"isError\":$failed,\"content\":[{\"type\":\"text\",\"text\":\"$(echo "$said" | tr -cd 'A-Za-z0-9 /._=-')\"}]}" ;;
    *) continue ;;
    esac
    echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$result}"
done"#;

fn shell(name: &str, more: &str) -> String {
    format!(
        "[upstreams.{name}]\ncommand = \"sh\"\nargs = {}\nversions = \"2025-11-25\"\n{more}\n",
        json!(["-c", SHELL])
    )
}

/// A machine's worth of folders: `home`, `conf` with the config, and `data`.
struct Site(tempfile::TempDir);

impl Site {
    fn new(config: &str) -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        let config = config.replace("SITE", site.0.path().to_str().unwrap());
        for (path, text) in [
            ("conf/toolbus.toml", &*config),
            ("conf/docs/a.txt", "docs"),
            ("home/.npmrc", "fund=false"),
            ("data/b.txt", "data"),
            ("other/c.txt", "other"),
        ] {
            site.write(path, text);
        }
        site
    }

    fn path(&self, path: &str) -> String {
        self.0.path().join(path).to_str().unwrap().into()
    }

    fn write(&self, path: &str, text: &str) {
        std::fs::create_dir_all(Path::new(&self.path(path)).parent().unwrap()).unwrap();
        std::fs::write(self.path(path), text).unwrap();
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("HOME", self.path("home")).env_remove("XDG_STATE_HOME").env_remove(e2e::WIRE_LOG_DIR);
        command
    }

    async fn start(&self) -> Running {
        run_gateway_by(self.command(GATEWAY), &self.path("conf/toolbus.toml"), 0).await
    }

    /// What the line has printed, or how it has failed.
    async fn run(&self, gateway: &Running, user: &str, tool: &str, line: &str) -> Result<String, String> {
        let client = client(MODERN).connect(bearing(&gateway.url, &format!("key-of-{user}-0123456789"))).await.unwrap();
        let line = line.replace("SITE", self.0.path().to_str().unwrap());
        let result = client
            .call_tool(&format!("{tool}__run"), json!({ "line": line }))
            .await
            .map_err(|error| error.to_string())?;
        if result.failed() { Err(result.text()) } else { Ok(result.text()) }
    }
}

#[tokio::test]
async fn a_command_cannot_touch_the_gateways_own_files_or_memory_and_otherwise_works() {
    let settings = "rules = [{ effect = \"deny\", tools = [\"up/drop\"] }]\naudit.file = \"SITE/data/audit.jsonl\"\ninclude = \"rules\"\n";
    let site = Site::new(
        &(settings.to_owned() + &shell("up", "") + &shell("free", "sandbox = false\nenv_file = \"free.env\"")),
    );
    ["conf/rules/more.toml", "conf/free.env", "conf/toolbus.toml~"]
        .iter()
        .for_each(|path| site.write(path, "# private"));
    std::os::unix::fs::symlink(site.path("conf/toolbus.toml"), site.path("other/link")).unwrap();
    // As root, it also runs as a user who is not.
    let mut gateways = vec![site.start().await];
    let other =
        Site::new(&std::fs::read_to_string(site.path("conf/toolbus.toml")).unwrap().replace(&site.path(""), "SITE/"));
    if rustix::process::geteuid().is_root() {
        ["conf/rules/more.toml", "conf/free.env", "conf/toolbus.toml~", "other/link"]
            .iter()
            .for_each(|path| other.write(path, "# private"));
        std::fs::remove_file(other.path("other/link"))
            .and_then(|()| std::os::unix::fs::symlink("../conf/toolbus.toml", other.path("other/link")))
            .unwrap();
        std::fs::copy(GATEWAY, other.path("toolbus")).unwrap();
        assert!(Command::new("chown").args(["-R", "65534:65534", &other.path("")]).status().await.unwrap().success());
        let mut command = other.command(&other.path("toolbus"));
        command.uid(65_534).gid(65_534).current_dir(other.path(""));
        gateways.push(run_gateway_by(command, &other.path("conf/toolbus.toml"), 0).await);
    }
    for (site, gateway) in [&site, &other].into_iter().zip(&gateways) {
        let (run, pid) =
            (async |tool, line: &str| site.run(gateway, "anyone", tool, line).await, gateway.child.id().unwrap());
        for path in [
            "conf/toolbus.toml",
            "conf/toolbus.toml~",
            "conf/toolbus.db",
            "conf/toolbus.db-wal",
            "conf/toolbus.db.key",
            "conf/rules/more.toml",
            "conf/free.env",
            "data/audit.jsonl",
            "other/link",
        ] {
            for line in ["cat SITE/PATH", "echo >> SITE/PATH", "ln -L SITE/PATH SITE/other/hard && cat SITE/other/hard"]
            {
                assert!(run("up", &line.replace("PATH", path)).await.is_err(), "{line} {path}");
            }
            run("free", &format!("head -c 1 SITE/{path}")).await.unwrap();
        }
        for line in [
            "cat toolbus.toml",
            "rm SITE/conf/toolbus.toml",
            "mv SITE/conf SITE/moved",
            "touch SITE/conf/rules/new.toml",
            &format!("cat /proc/{pid}/environ"),
            &format!("cat /proc/{pid}/maps"),
        ] {
            says(run("up", line).await.unwrap_err(), &["denied", "confined to a sandbox", "`sandbox = false`"]);
        }
        let usual = "echo new > SITE/other/new; echo 1 > own; echo 2 > ~/.own; mktemp >/dev/null; cat SITE/other/new own ~/.own docs/a.txt ~/.npmrc";
        assert_eq!(run("up", usual).await.unwrap(), "new12docsfund=false");
    }
}

#[tokio::test]
async fn what_a_command_writes_is_its_tenants_and_lasts_except_where_its_settings_name_a_path() {
    let upstreams = shell("up", "env.DATA = \"SITE/data\"") + &shell("each", "sandbox.private = \"principal\"");
    let site = Site::new(&(TENANTS.to_owned() + &upstreams));
    let mut gateway = site.start().await;
    let anns = site
        .run(
            &gateway,
            "ann",
            "up",
            "echo 1 > note; echo 2 > ~/note; echo 3 > $TMPDIR/note; echo 4 > $DATA/note; echo $HOME $PPID",
        )
        .await
        .unwrap();
    let (home, pid) = anns.split_once(' ').unwrap();
    for line in [
        "cat note",
        "cat ~/note",
        "cat $TMPDIR/note",
        &format!("cat {home}/note"),
        &format!("ls {home}"),
        &format!("cat /proc/{pid}/environ"),
        "touch SITE/other/new",
    ] {
        assert!(site.run(&gateway, "ben", "up", line).await.is_err(), "{line}");
    }
    assert_eq!(site.run(&gateway, "ben", "up", "cat $DATA/note ~/.npmrc docs/a.txt").await.unwrap(), "4fund=falsedocs");
    assert!(site.run(&gateway, "ann", "each", &format!("echo 5 > ~/own; cat {home}/note")).await.is_err());

    gateway.child.kill().await.unwrap();
    let gateway = site.start().await;
    assert_eq!(site.run(&gateway, "amy", "up", "cat note ~/note $TMPDIR/note").await.unwrap(), "123");
    assert_eq!(site.run(&gateway, "ann", "each", "cat ~/own").await.unwrap(), "5");
    assert!(site.run(&gateway, "amy", "each", "cat ~/own").await.is_err());
    assert_eq!(Path::new(home).metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[tokio::test]
async fn an_allow_list_gives_only_what_it_names_and_a_failure_says_which_setting_opens_what() {
    let listed = "sandbox = { read = [\"docs\", \"SITE/other\"], write = [\"SITE/data\"], deny_read = [\"SITE/other/c.txt\"], network = false }";
    let broken = "[upstreams.broken]\ncommand = \"cat\"\nargs = [\"SITE/other/c.txt\"]\nsandbox.read = []";
    let site = Site::new(&(shell("up", listed) + &shell("open", "sandbox = true") + broken));
    site.write("home/private", "");
    let (gateway, listener) = (site.start().await, tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    assert_eq!(
        site.run(&gateway, "anyone", "up", "echo new > SITE/data/new; cat docs/a.txt SITE/data/new").await.unwrap(),
        "docsnew"
    );
    let [tcp, udp] = ["tcp", "udp"]
        .map(|kind| format!("bash -c 'echo > /dev/{kind}/127.0.0.1/{}'", listener.local_addr().unwrap().port()));
    for line in ["cat ~/private", "cat SITE/other/c.txt", "touch docs/new", &tcp, &udp] {
        says(
            site.run(&gateway, "anyone", "up", line).await.unwrap_err(),
            &["`sandbox.read`", "`sandbox.write`", "`sandbox.network`"],
        );
        site.run(&gateway, "anyone", "open", line).await.unwrap();
    }
    let output =
        site.command(GATEWAY).args(["check", "--connect", &site.path("conf/toolbus.toml")]).output().await.unwrap();
    says(
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()),
        &["`broken`", "Permission denied", "`sandbox.read`"],
    );
}

#[tokio::test]
async fn a_first_rule_confines_the_processes_that_run() {
    let (_dir, path) = file("secret.env", "A=1");
    let upstream = shell("up", "") + &shell("other", &format!("env_file = {path:?}"));
    let rig = gateway(&upstream).await;
    let client = rig.connect(MODERN).await;
    let read = async || client.call_tool("up__run", json!({ "line": format!("cat {path}") })).await.unwrap().failed();
    assert!(!read().await);
    rig.reload(&format!("rules = [{{ effect = \"deny\", tools = [\"up/drop\"] }}]\n{upstream}"));
    assert!(read().await);
}

#[tokio::test]
async fn without_landlock_a_gateway_whose_callers_sign_in_refuses_the_command_and_another_warns() {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

    // This test has its thread to itself, and the gateways inherit the filter.
    let (calls, missing) =
        ([(libc::SYS_landlock_create_ruleset, Vec::new())].into(), SeccompAction::Errno(libc::ENOSYS as u32));
    let filter = SeccompFilter::new(calls, SeccompAction::Allow, missing, std::env::consts::ARCH.try_into().unwrap());
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();

    let upstreams = shell("up", "") + &shell("second", "") + &shell("free", "sandbox = false");
    let site = Site::new(&(TENANTS.to_owned() + &upstreams));
    let gateway = site.start().await;
    says(site.run(&gateway, "ann", "up", "true").await.unwrap_err(), &["is not up"]);
    site.run(&gateway, "ann", "free", "true").await.unwrap();
    for (config, words, count) in [
        (TENANTS, "set `sandbox = false`", 2),
        ("rules = [{ effect = \"deny\", when = \"false\" }]\n", "so commands can change the config", 1),
    ] {
        site.write("conf/toolbus.toml", &(config.to_owned() + &upstreams));
        let output = site.command(GATEWAY).args(["list", &site.path("conf/toolbus.toml")]).output().await.unwrap();
        let [listed, said] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!((listed.contains("up__run"), said.matches(words).count()), (count == 1, count), "{said}");
    }
}

#[tokio::test]
async fn a_tenants_own_file_opens_nothing_beside_it() {
    let tenants = TENANTS.replace("tenants.a = {", "tenants.a = { upstreams.up.env.NOTES = \"SITE/data/a.json\",");
    let site = Site::new(
        &(tenants.replace("tenants.b = {", "tenants.b = { upstreams.up.env.NOTES = \"SITE/data/b.json\",")
            + &shell("up", "")),
    );
    let gateway = site.start().await;
    assert_eq!(site.run(&gateway, "ann", "up", "echo ann > $NOTES; cat $NOTES").await.unwrap(), "ann");
    assert!(site.run(&gateway, "ben", "up", "echo ben > SITE/data/a.json").await.is_err());
}

#[test]
fn a_check_warns_of_a_misspelled_path_and_blames_no_group_for_an_unset_secret() {
    let login = r#"auth = { resource = "https://mcp.test/mcp", issuer = "https://login.test", login = { client_id = "a", client_secret = "${UNSET}" } }
        admin.groups.ops = { members = ["ann"], operator = true }
    "#;
    let site = Site::new(&(login.to_owned() + &shell("up", "sandbox.deny_read = [\"docs\", \"dosc\"]")));
    let findings = toolbus_gateway::Config::check(site.path("conf/toolbus.toml")).unwrap();
    assert_eq!(
        (findings.faults.len(), findings.warnings.len()),
        (0, 2),
        "{:?}",
        (&findings.faults, &findings.warnings)
    );
    says(findings.warnings.concat(), &["UNSET", "check its spelling"]);
}

#[tokio::test]
async fn a_path_in_a_tenants_own_settings_is_kept_from_other_tenants() {
    let own = TENANTS.replace("tenants.a = {", "tenants.a = { upstreams.up.env.DATA = \"SITE/data\",");
    let site = Site::new(&(own + &shell("up", "env.DOCS = \"SITE/other\"") + &shell("next", "")));
    let gateway = site.start().await;
    for tool in ["up", "next"] {
        assert_eq!(site.run(&gateway, "ann", tool, "cat SITE/data/b.txt").await.unwrap(), "data");
        says(site.run(&gateway, "ben", tool, "cat SITE/data/b.txt").await.unwrap_err(), &["ermission denied"]);
        assert_eq!(site.run(&gateway, "ben", tool, "cat SITE/other/c.txt").await.unwrap(), "other");
    }
}

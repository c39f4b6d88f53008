//! Declarations that change while the server runs.

use toolbus::server::{FileProvider, Items, PromptDef, ResourceDef, ToolDef};

use crate::support::*;

#[tokio::test]
async fn items_come_and_go_and_clients_of_both_eras_are_told() {
    for era in ERAS {
        let mut server = Server::new("test", "1.0.0");
        let handle = server.handle();
        let client = test_client(server, era).await;
        let mut changes = client.subscribe(SubscriptionFilter::lists()).await.unwrap();
        let tool = |name| Items::new().tool(ToolDef::new(name, || async { Ok("x") }));

        handle.add(tool("a")).unwrap();
        assert_eq!(soon(changes.next()).await, Some(Change::Tools));
        says(handle.add(tool("b").tool(ToolDef::new("a", || async { Ok(()) }))).unwrap_err(), &["twice"]);
        assert_eq!(tool_names(&client).await, ["a"]);
        handle.add(Items::new().prompt(PromptDef::new("p", || async { Ok("x") }))).unwrap();
        assert_eq!(soon(changes.next()).await, Some(Change::Prompts));
        handle.add(Items::new().resource(ResourceDef::new("r://r", "r", || async { Ok("x") }))).unwrap();
        assert_eq!(soon(changes.next()).await, Some(Change::Resources));
        assert!(handle.remove_tool("a").unwrap() && !handle.remove_tool("a").unwrap());
        assert_eq!(soon(changes.next()).await, Some(Change::Tools));
        says(client.call_tool("a", ()).await.unwrap_err(), &["no tool named"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_amends_tools_and_a_bad_edit_keeps_the_old_set() {
    let first = "\u{feff}[tools.pay]\r\nenabled = false\r\n[tools.echo]\r\ndescription = \"Repeat.\"\r\narguments.text = { maxLength = 3 }\r\n";
    let (dir, path) = file("amended.toml", first);
    let client = test_client(sample("sample").provider(FileProvider::new(&path)), MODERN).await;
    let mut changes = client.subscribe(SubscriptionFilter::lists()).await.unwrap();
    let check_first = async || {
        assert!(!tool_names(&client).await.contains(&"pay".into()));
        assert_eq!(client.list_tools().await.unwrap()[0].description.as_deref(), Some("Repeat."));
        assert!(client.call_tool("echo", json!({ "text": "long" })).await.unwrap().failed());
    };
    check_first().await;
    for (text, warning) in [
        ("[tools.echo]\ndescripton = \"x\"", "unknown field `descripton`"),
        ("[tools.ecko]", "no tool named \"ecko\""),
        ("[tools.echo]\narguments.text = { pattern = \"(41\" }", "(41"),
    ] {
        std::fs::write(&path, text).unwrap();
        eventually(async || logged(warning).concat().contains("keeping the old declarations")).await;
        check_first().await;
    }
    std::fs::write(dir.path().join("new"), "[tools.echo]\nicons = [{ src = \"https://example.com/e.png\" }]").unwrap();
    std::fs::rename(dir.path().join("new"), &path).unwrap();
    assert_eq!(soon(changes.next()).await, Some(Change::Tools));
    assert_eq!(client.list_tools().await.unwrap()[0].icons, Some(vec![Icon::new("https://example.com/e.png")]));
    assert!(tool_names(&client).await.contains(&"pay".into()));
    says(sample("sample").provider(FileProvider::new("absent.toml")).build().await.err().unwrap(), &["absent.toml"]);
}

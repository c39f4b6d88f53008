//! A task that its caller keeps.

use toolbus_protocol::types::{CallToolResult, Task};
use toolbus_protocol::{Method, Object, Payload};

use super::pending::typed;
use super::{Client, Pending};
use crate::Result;

/// What [`Pending::start`] gives.
///
/// ```no_run
/// # use toolbus_core::client::{Client, Started};
/// # async fn demo(client: Client) -> toolbus_core::Result<()> {
/// match client.call_tool("export", ()).start().await? {
///     Started::Task(task) => println!("come back for {}", task.id()),
///     Started::Done(result) => println!("{}", result.text()),
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub enum Started {
    /// The server has answered at once.
    Done(CallToolResult),
    /// The server goes on by itself.
    Task(TaskHandle),
}

/// A task on a server. Dropping it leaves the task running.
///
/// ```no_run
/// # use toolbus_core::client::Client;
/// # async fn demo(client: Client, saved_id: &str) -> toolbus_core::Result<()> {
/// let task = client.task(saved_id);
/// println!("it is {}", task.get().await?.status);
/// println!("{}", task.wait().await?.text());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct TaskHandle {
    client: Client,
    id: String,
}

/// Leaves out the id, since it gives access to the task on a server without logins.
impl std::fmt::Debug for TaskHandle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TaskHandle").finish_non_exhaustive()
    }
}

impl Client {
    /// The task with this id, which may have been started by another process of the same caller.
    pub fn task(&self, id: &str) -> TaskHandle {
        TaskHandle { client: self.clone(), id: id.into() }
    }
}

impl TaskHandle {
    /// The id, for [`Client::task`].
    pub fn id(&self) -> &str {
        &self.id
    }

    fn about<T>(&self, method: Method) -> Pending<T> {
        Pending::new(&self.client, method, Ok(Payload::from(Object::new().with("taskId", self.id.as_str()))))
    }

    /// Gets the task's status.
    pub fn get(&self) -> Pending<Task> {
        self.about(Method::GetTask)
    }

    /// Waits for the result, and passes the task's questions to the client's callbacks. If the server is unreachable,
    /// it keeps trying until the total timeout. Dropping the future leaves the task running.
    pub fn wait(&self) -> Pending<CallToolResult> {
        self.about(Method::CallTool).resuming(&self.id)
    }

    /// Asks the server to stop it. One that has ended stays as it is.
    pub async fn cancel(&self) -> Result<()> {
        self.about::<()>(Method::CancelTask).raw().await.map(drop)
    }
}

impl Pending<CallToolResult> {
    /// Sends the call and, if the server makes it a task, returns that without waiting for it.
    pub async fn start(self) -> Result<Started> {
        let client = self.client.clone();
        let result = self.detached().raw().await?;
        match result.fields.get_str("taskId").filter(|_| result.is_task()) {
            Some(id) => Ok(Started::Task(client.task(&id))),
            None => typed(&Method::CallTool, result).map(Started::Done),
        }
    }
}

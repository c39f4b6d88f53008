//! A warehouse that speaks only 2025-11-25. `exchange.toml` combines it with the order desk.

use std::collections::BTreeMap;

use serde::Serialize;
use tokio::sync::Mutex;
use toolbus::Revision;
use toolbus::prelude::*;

#[derive(Serialize, JsonSchema)]
struct Stock {
    available: u32,
}

#[derive(Serialize, JsonSchema)]
struct Reservation {
    id: usize,
}

struct Shelves {
    available: BTreeMap<String, u32>,
    /// The item of each reservation, until it is released.
    reserved: Vec<Option<String>>,
}

impl Shelves {
    fn of(&mut self, item: &str) -> Result<&mut u32> {
        let unknown = || Error::msg(format!("there is no item {item:?}; try \"Floor lamp\" or \"Stool\""));
        self.available.get_mut(item).ok_or_else(unknown)
    }
}

struct Warehouse(Mutex<Shelves>);

#[items]
impl Warehouse {
    /// Count how many of an item can be reserved.
    #[tool(read_only)]
    async fn stock(&self, item: &str) -> Result<Stock> {
        Ok(Stock { available: *self.0.lock().await.of(item)? })
    }

    /// Set one of an item aside.
    #[tool]
    async fn reserve(&self, item: &str) -> Result<Reservation> {
        let mut shelves = self.0.lock().await;
        let available = shelves.of(item)?;
        *available = available.checked_sub(1).ok_or_else(|| Error::msg(format!("{item} is out of stock")))?;
        shelves.reserved.push(Some(item.into()));
        Ok(Reservation { id: shelves.reserved.len() - 1 })
    }

    /// Put a reserved item back.
    #[tool(idempotent)]
    async fn release(&self, id: usize) -> Result<()> {
        let mut shelves = self.0.lock().await;
        if let Some(item) = shelves.reserved.get_mut(id).and_then(Option::take) {
            *shelves.of(&item)? += 1;
        }
        Ok(())
    }
}

/// The warehouse, with made-up stock in memory.
pub fn server() -> Server {
    let available = [("Floor lamp".into(), 2), ("Stool".into(), 0)].into();
    let warehouse = Warehouse(Mutex::new(Shelves { available, reserved: Vec::new() }));
    Server::new("warehouse", env!("CARGO_PKG_VERSION")).versions(Revision::V2025_11_25).items(warehouse)
}

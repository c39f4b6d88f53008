//! Writes the record of a request that has ended, for all who want it.

use toolbus::types::{CallToolResult, Content};
use toolbus::unstable::outcome_name;
use toolbus::{BoxFuture, ErrorKind, Payload, Result};

use super::{CallRecord, Noted, task_in};
use crate::model::{Failure, Refusal};
use crate::telemetry::{Author, Counts, Labels, Record, Series, is_failure};

impl CallRecord<'_> {
    /// Also returns what to wait for before the outcome goes out.
    pub fn end(mut self, outcome: Result<Payload, Failure>) -> (Result<Payload>, Option<BoxFuture<'static, ()>>) {
        let (outcome, reason) = match outcome {
            Ok(result) => (Ok(result), None),
            Err(Failure::Failed(error)) => (Err(error), None),
            Err(Failure::Refused(Refusal { reason, error })) => (Err(error), Some(reason)),
        };
        if let (Some(record), Ok(created)) = (self.record(), &outcome)
            && created.is_task()
        {
            record.task = task_in(created);
        }
        self.outcome = match &outcome {
            Err(error) if reason.is_some() && error.kind() == ErrorKind::Failed => "denied",
            outcome => outcome_name(outcome),
        };
        let has_failed = reason.is_none() && is_failure(self.outcome);
        if let Some(counts) = &mut self.counts {
            let size = |result: &Payload| result.fields.iter().map(|(_, value)| value.text().len() as u64).sum();
            (counts.refused, counts.bytes_out) = (reason.is_some().into(), outcome.as_ref().map_or(0, size));
            counts.failed = (has_failed && self.outcome != "cancelled").into();
        }
        self.show_outcome(&outcome, reason.is_some());
        if let (Some(record), Some(reason)) = (self.record(), reason) {
            record.refuse(reason);
        }
        (outcome, self.write())
    }

    /// Gives the console its error, or its link to the next round.
    fn show_outcome(&self, outcome: &Result<Payload>, is_refused: bool) {
        let Some(Noted { watched: Some(watched), arguments, .. }) = self.noted.as_deref() else { return };
        let (text, author) = match outcome {
            Ok(result) if !is_failure(self.outcome) => {
                let next = ["requestState", "taskId"].into_iter().find_map(|key| result.fields.get_str(key));
                return next.iter().for_each(|token| watched.link(true, token));
            }
            Ok(result) => {
                let content = result.fields.get("content").and_then(|content| content.decode::<Vec<Content>>().ok());
                (CallToolResult::new(content.unwrap_or_default()).text(), Author::Upstream)
            }
            // A composite's error quotes those of its steps, and a server in this process sends no code.
            Err(error) => {
                use ErrorKind::*;
                let is_ours = matches!(
                    error.kind(),
                    Timeout | BudgetSpent | Unavailable | Disconnected | Overloaded | Limit | Internal | Protocol
                );
                let is_passed_on = error.remote_code().is_some() || (self.is_sent && !is_refused && !is_ours);
                (format!("{error:#}"), if is_passed_on { Author::Upstream } else { Author::Gateway })
            }
        };
        let disclosure = &self.telemetry.outputs().disclosure;
        watched.note_error(disclosure.error(&text, author, arguments.as_ref(), self.withholds_arguments));
    }

    fn write(&mut self) -> Option<BoxFuture<'static, ()>> {
        let hits = self.guards.take().map(|guards| guards.take_hits()).unwrap_or_default();
        hits.iter().for_each(|hit| self.telemetry.metrics.count_hit(hit));
        if !std::mem::take(&mut self.is_kept) {
            // A poll has no record, unless it has brought what a guard acts on.
            if !hits.is_empty() {
                let upstream = Some(self.labels.upstream.to_string());
                self.telemetry.write(&Record {
                    method: "tasks/get",
                    outcome: self.outcome,
                    upstream,
                    guards: hits,
                    ..Record::of(self.principal.as_ref())
                });
            }
            return None;
        }
        let (took, mut writing) = (self.began.elapsed(), None);
        if let Some(Noted { record, audit, entry, watched, sent_at, is_on_tenants_server, .. }) =
            self.noted.take().map(|noted| *noted)
        {
            let record =
                Record { outcome: self.outcome, guards: hits, duration_ms: took.as_micros() as f64 / 1000.0, ..record };
            writing = audit.and_then(|audit| audit.write(&record, entry));
            if let Some(watched) = watched {
                let was_sent = !["unavailable", "overloaded", "input_required"].contains(&self.outcome);
                if let Some(sent_at) =
                    sent_at.filter(|_| was_sent && record.upstream.is_some() && self.counts.is_some())
                {
                    let Labels { upstream, variant, tenant, .. } = self.labels.clone();
                    let series = Series { upstream, variant, tenant: is_on_tenants_server.then_some(tenant) };
                    self.telemetry.activity.count(&series, sent_at.elapsed(), self.outcome);
                }
                watched.end(record);
            }
        }
        if let Some(counts) = self.counts.take() {
            // A call counts in its last round, and a task of the gateway's when its worker has run it.
            let goes_on = self.outcome == "input_required" || (self.outcome == "task" && !self.is_sent);
            let counts = Counts { calls: (!goes_on).into(), micros: took.as_micros() as u64, ..counts };
            let names = [self.labels.upstream.clone(), self.item.take().unwrap_or_default()];
            self.telemetry.usage.count(self.labels.tenant.clone(), self.principal.take(), names, &counts);
        }
        self.telemetry.metrics.record(std::mem::take(&mut self.labels), took, self.outcome);
        writing
    }
}

impl Drop for CallRecord<'_> {
    fn drop(&mut self) {
        self.write();
    }
}

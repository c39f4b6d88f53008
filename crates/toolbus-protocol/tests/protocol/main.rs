//! Tests of the envelope and the wire types.

mod envelope;
mod examples;
mod types;

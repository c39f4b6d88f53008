mod catalog;
mod chain;
mod metrics;
mod propagation;
mod resilience;

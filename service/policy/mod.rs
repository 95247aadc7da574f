//! Policy: CEL expressions and the rules made of them. Part of the pure core.

pub mod expression;
mod sandbox;

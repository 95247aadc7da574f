//! The authorization and admission webhooks.

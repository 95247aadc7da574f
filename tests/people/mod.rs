//! People: signing in from a terminal, and the console. The IdP is npm's oidc-provider, and the browser is Chromium.

mod browser;
mod config;
mod console;
mod kubeconfig;
mod login;
mod revoking;
mod rig;

//! Reading and writing certificate requests and certificates, for the approver, `brevet cert` and the admission webhook.

pub mod bundle;
pub mod der;
mod key;
pub mod names;
pub mod order;
pub mod pem_file;
pub mod refusal;
pub mod request;

//! The seal's back ends and the KMS plugin.

/// Makes a test of `scenario(Kind)` for each back end. `$needs` is for a scenario that needs a real component even
/// with a key file.
macro_rules! for_each_back_end {
    ($scenario:ident $(, $needs:literal)?) => {
        mod $scenario {
            use crate::kms::rig::Kind;

            #[tokio::test]
            $(#[ignore = $needs])?
            async fn file() {
                super::$scenario(Kind::File).await;
            }

            #[tokio::test]
            #[ignore = "needs Vault: tests/run"]
            async fn vault_transit() {
                super::$scenario(Kind::Vault).await;
            }

            #[tokio::test]
            #[ignore = "needs SoftHSM: tests/run"]
            async fn pkcs11() {
                super::$scenario(Kind::Hsm).await;
            }

            #[tokio::test]
            $(#[ignore = $needs])?
            async fn kms_plugin() {
                super::$scenario(Kind::Plugin).await;
            }
        }
    };
}

mod apiserver;
mod command;
mod floods;
mod foreign_plugin;
mod golden;
mod hsm;
mod protocol;
mod rig;
mod server;
mod vault;

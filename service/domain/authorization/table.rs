//! Everything that a karmada-agent may do.
//!
//! Lists are separated by spaces. `<cluster>` is the agent's cluster, and `?` is one letter or digit. With no
//! namespaces a row holds everywhere, and with no names for every name.

/// Whom a row is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Only {
    AnyAgent,
    /// The cluster has `agentsRegister: true`.
    Registering,
    ByCertificate,
}
use Only::{AnyAgent, ByCertificate, Registering};

/// The API group of Secrets and Services, which has no name.
pub const CORE: &str = "core";
pub const CSR_GROUP: &str = "certificates.k8s.io";
pub const CSRS: &str = "certificatesigningrequests";

/// Purpose, whom it is for, API groups, resources, verbs, namespaces, names.
pub type Row = (&'static str, Only, &'static str, &'static str, &'static str, &'static str, &'static str);

#[rustfmt::skip]
pub const AGENT: [Row; 15] = [
    ("follow the Clusters", AnyAgent,
        "cluster.karmada.io", "clusters", "list watch", "", ""),
    ("keep its Cluster current", AnyAgent,
        "cluster.karmada.io", "clusters", "get update", "", "<cluster>"),
    ("report its status", AnyAgent,
        "cluster.karmada.io", "clusters/status", "update", "", "<cluster>"),
    ("register itself", Registering,
        "cluster.karmada.io", "clusters", "create", "", "<cluster>"),
    ("apply its Works", AnyAgent,
        "work.karmada.io", "works works/status", "get list watch create update patch delete deletecollection", "karmada-es-<cluster>", ""),
    ("interpret resources", AnyAgent,
        "config.karmada.io", "resourceinterpretercustomizations resourceinterpreterwebhookconfigurations", "get list watch", "", ""),
    ("find interpreter webhooks", AnyAgent,
        CORE, "services", "list watch", "", ""),
    ("see that its Secrets' namespace exists", AnyAgent,
        CORE, "namespaces", "get", "", "karmada-cluster"),
    ("report its credentials", AnyAgent,
        CORE, "secrets", "get create patch", "karmada-cluster", "<cluster> <cluster>-impersonator"),
    ("send its heartbeat", AnyAgent,
        "coordination.k8s.io", "leases", "get create update", "karmada-cluster", "<cluster>"),
    ("elect its leader", AnyAgent,
        "coordination.k8s.io", "leases", "get create update", "karmada-system", "karmada-agent-<cluster>"),
    ("record events", AnyAgent,
        "core events.k8s.io", "events", "create patch update", "", ""),
    ("rotate its certificate", ByCertificate,
        CSR_GROUP, CSRS, "get create", "", "<cluster>-?????"),
    // No request has this subresource. Karmada's approver asks about it before it approves an agent's own renewal.
    ("have its rotation approved", ByCertificate,
        CSR_GROUP, "certificatesigningrequests/selfclusteragent", "create", "", ""),
    SELF_REVIEWS,
];

/// Open to confined tokens too.
pub const SELF_REVIEWS: Row = (
    "ask about itself",
    AnyAgent,
    "authentication.k8s.io authorization.k8s.io",
    "selfsubjectreviews selfsubjectaccessreviews selfsubjectrulesreviews",
    "create",
    "",
    "",
);

/// The paths that agents and confined tokens may `get`.
pub const DISCOVERY: &str = "/api /api/* /apis /apis/* /openapi /openapi/* /version /version/ /healthz /livez /readyz";

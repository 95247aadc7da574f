//! The names that Karmada, and Brevet after it, gives to what belongs to a member.

pub const CLUSTER_GROUP: &str = "cluster.karmada.io";
pub const CLUSTER_API_VERSION: &str = "cluster.karmada.io/v1alpha1";
pub const CLUSTER_API: &str = "/apis/cluster.karmada.io/v1alpha1";
/// Holds the members' Secrets and Leases on the control plane, and Karmada's service accounts in a member.
pub const CLUSTERS_NAMESPACE: &str = "karmada-cluster";
/// A member's execution namespace, which holds its Works, is this and its name.
pub const EXECUTION_PREFIX: &str = "karmada-es-";
/// The Secret of the cluster proxy is named after its member, with this after it.
pub const IMPERSONATOR_SUFFIX: &str = "-impersonator";
/// An agent's user name is this and its member's name.
pub const USER_PREFIX: &str = "system:karmada:agent:";
pub const AGENTS: &str = "system:karmada:agents";
/// This user is named like an agent, but is the one that `karmadactl register` acts as.
pub const RBAC_GENERATOR: &str = "system:karmada:agent:rbac-generator";
/// The `username` of a push member's rule. It gives what [`push_user`] does.
pub const PUSH_USER_CEL: &str = r#""karmada:" + target.secret"#;

pub fn execution_namespace(member: &str) -> String {
    format!("{EXECUTION_PREFIX}{member}")
}

/// A member's two Secrets in [`CLUSTERS_NAMESPACE`]: Karmada's own, and that of the cluster proxy.
pub fn secret_names(member: &str) -> [String; 2] {
    [member.to_owned(), format!("{member}{IMPERSONATOR_SUFFIX}")]
}

/// Who Karmada is in a push member, with the token of that Secret.
pub fn push_user(secret: &str) -> String {
    format!("karmada:{secret}")
}

pub fn agent_user(member: &str) -> String {
    format!("{USER_PREFIX}{member}")
}

/// The name that Karmada gives the Work of a namespaced object: the object's, and an FNV-1a hash in its alphabet for names.
pub fn work_name(kind: &str, namespace: &str, name: &str) -> String {
    const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let name = name.replace(':', ".").to_lowercase();
    let hashed = format!("{namespace}-{name}-{kind}").to_lowercase();
    let hash = hashed.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    let letter = |digit: u8| char::from(ALPHABET[usize::from(digit) % ALPHABET.len()]);
    format!("{name}-{}", hash.to_string().bytes().map(letter).collect::<String>())
}
